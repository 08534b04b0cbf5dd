/* Addresses to listen on, and networks to let in. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

/* IPv4 is held as IPv6 maps it. */
struct address {
	struct in6_addr ip;
	uint16_t port;
};

struct network {
	struct in6_addr ip;
	unsigned bits;
};

/* "HOST:PORT", "[IPV6]:PORT", ":PORT" for every address, or "PORT" for loopback. */
bool address_parse(const char *text, struct address *ret);

/* "IP" or "IP/BITS". */
bool network_parse(const char *text, struct network *ret);
bool network_holds(const struct network *network, const struct in6_addr *ip);

bool address_is_loopback(const struct address *address);

/* Whether it is one of this network namespace's. In doubt it is. */
bool address_is_ours(const struct address *address);

/* A connected socket's own end, or the other. */
int address_of_socket(int socket, bool is_peer, struct address *ret);

/* The caller frees it. */
char *address_describe(const struct address *address);

/* Returns a socket that does not block, and sets the port if that was 0. Reports a failure. */
int address_listen(struct address *address, const char *option);
