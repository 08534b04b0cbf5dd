#include "fleet/net/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <string.h>

#include "base/log.h"

#define MAPPED_BITS 96
#define BACKLOG 512

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static struct address address_from(const union socket_address *from)
{
	struct address address = {.port = ntohs(from->v4.sin_port)};

	if (from->any.sa_family == AF_INET6) {
		address.ip = from->v6.sin6_addr;
	} else {
		address.ip.s6_addr16[5] = UINT16_MAX;
		address.ip.s6_addr32[3] = from->v4.sin_addr.s_addr;
	}
	return address;
}

static bool resolve(const char *host, int flags, struct in6_addr *ret)
{
	union socket_address first = {0};
	struct addrinfo *found;

	if (getaddrinfo(strcmp(host, "localhost") == 0 ? "127.0.0.1" : host, NULL,
			&(struct addrinfo){.ai_flags = flags}, &found))
		return false;
	memcpy(&first, found->ai_addr, min_u64(found->ai_addrlen, sizeof(first)));
	freeaddrinfo(found);
	*ret = address_from(&first).ip;
	return true;
}

/* -1 unless it is a number up to `most`. */
static long number_in(const char *text, long most)
{
	size_t digits = strspn(text, "0123456789");
	long value = strtol(text, NULL, 10);

	return digits && !text[digits] && value <= most ? value : -1;
}

bool address_parse(const char *text, struct address *ret)
{
	const char *colon = strrchr(text, ':');
	long port = number_in(colon ? colon + 1 : text, UINT16_MAX);
	int brackets = colon && colon > text + 1 && text[0] == '[' && colon[-1] == ']';
	cleanup_free char *host =
		colon ? xasprintf("%.*s", (int)(colon - text) - 2 * brackets, text + brackets)
		      : xstrdup("localhost");

	ret->port = (uint16_t)port;
	return port >= 0 && resolve(*host ? host : "0.0.0.0", 0, &ret->ip);
}

/* Not by getaddrinfo(), which would take "10.1" for 10.0.0.1. */
bool network_parse(const char *text, struct network *ret)
{
	const char *slash = strchrnul(text, '/');
	cleanup_free char *ip = xasprintf("%.*s", (int)(slash - text), text);
	union socket_address v4 = {.v4.sin_family = AF_INET};
	long skipped = strchr(ip, ':') ? 0 : MAPPED_BITS;
	long bits = *slash ? number_in(slash + 1, 128 - skipped) : 128 - skipped;

	ret->bits = (unsigned)(bits + skipped);
	if (!skipped)
		return bits >= 0 && inet_pton(AF_INET6, ip, &ret->ip) == 1;
	if (bits < 0 || inet_pton(AF_INET, ip, &v4.v4.sin_addr) != 1)
		return false;
	ret->ip = address_from(&v4).ip;
	return true;
}

bool network_holds(const struct network *network, const struct in6_addr *ip)
{
	for (unsigned bit = 0; bit < network->bits; bit++) {
		if ((network->ip.s6_addr[bit / 8] ^ ip->s6_addr[bit / 8]) & 0x80 >> bit % 8)
			return false;
	}
	return true;
}

bool address_is_loopback(const struct address *address)
{
	return IN6_IS_ADDR_V4MAPPED(&address->ip) ? address->ip.s6_addr[12] == IN_LOOPBACKNET
						  : IN6_IS_ADDR_LOOPBACK(&address->ip);
}

int address_of_socket(int socket, bool is_peer, struct address *ret)
{
	union socket_address found = {0};
	socklen_t size = sizeof(found);

	if (is_peer ? getpeername(socket, &found.any, &size)
		    : getsockname(socket, &found.any, &size))
		return -errno;
	*ret = address_from(&found);
	return 0;
}

char *address_describe(const struct address *address)
{
	char ip[INET6_ADDRSTRLEN];

	if (IN6_IS_ADDR_V4MAPPED(&address->ip))
		return xasprintf("%s:%u",
				 inet_ntop(AF_INET, &address->ip.s6_addr32[3], ip, sizeof(ip)),
				 address->port);
	return xasprintf("[%s]:%u", inet_ntop(AF_INET6, &address->ip, ip, sizeof(ip)),
			 address->port);
}

static union socket_address place_of(const struct address *address, uint16_t port)
{
	if (IN6_IS_ADDR_V4MAPPED(&address->ip))
		return (union socket_address){
			.v4 = {AF_INET, htons(port), .sin_addr = {address->ip.s6_addr32[3]}}};
	return (union socket_address){.v6 = {AF_INET6, htons(port), .sin6_addr = address->ip}};
}

bool address_is_ours(const struct address *address)
{
	union socket_address place = place_of(address, 0);
	cleanup_fd int fd = socket(place.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	return fd < 0 || !bind(fd, &place.any, sizeof(place)) || errno != EADDRNOTAVAIL;
}

int address_listen(struct address *address, const char *option)
{
	union socket_address place = place_of(address, address->port);
	cleanup_free char *text = address_describe(address);
	cleanup_fd int fd =
		socket(place.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
	    bind(fd, &place.any, sizeof(place)) || listen(fd, BACKLOG) ||
	    address_of_socket(fd, false, address))
		return log_error(-errno,
				 "cannot listen on %s: %m; choose another address with --%s", text,
				 option);
	return fd_take(&fd);
}
