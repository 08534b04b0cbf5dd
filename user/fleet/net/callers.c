#include "fleet/net/callers.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#define PER_CALLER 32
#define IDLE_NS (30 * NS_PER_S)
#define BUSY_NS (1800 * NS_PER_S)

void callers_deinit(struct callers *callers)
{
	vec_free(&callers->list);
}

/* Asks the kernel for the socket whose own end is the caller's. */
static bool find_socket(const struct address *peer, const struct address *own,
			struct inet_diag_msg *ret)
{
	bool is_v4 = IN6_IS_ADDR_V4MAPPED(&peer->ip);
	size_t skipped = is_v4 ? 12 : 0;
	struct {
		struct nlmsghdr header;
		struct inet_diag_req_v2 body;
	} request = {{sizeof(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0},
		     {is_v4 ? AF_INET : AF_INET6, IPPROTO_TCP, .idiag_states = ~0U,
		      .id = {htons(peer->port), htons(own->port),
			     .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
	struct {
		struct nlmsghdr header;
		struct inet_diag_msg body;
	} reply;
	cleanup_fd int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

	memcpy(request.body.id.idiag_src, peer->ip.s6_addr + skipped, 16 - skipped);
	memcpy(request.body.id.idiag_dst, own->ip.s6_addr + skipped, 16 - skipped);
	if (kernel < 0 || send(kernel, &request, sizeof(request), 0) < 0 ||
	    recv(kernel, &reply, sizeof(reply), MSG_DONTWAIT) != sizeof(reply) ||
	    reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
		return false;
	*ret = reply.body;
	return ret->idiag_state != TCP_LISTEN; /* which is what it gives for want of a connection */
}

/* A socket that its process has closed has no inode, and shows root as its owner. */
static void identify(struct caller *caller)
{
	struct inet_diag_msg found;
	struct address own;

	if (address_of_socket(caller->socket, true, &caller->address) ||
	    address_of_socket(caller->socket, false, &own))
		return;

	bool has_socket = find_socket(&caller->address, &own, &found);

	caller->is_local = has_socket || address_is_ours(&caller->address);
	if (has_socket && found.idiag_inode)
		caller->uid = found.idiag_uid;
}

bool caller_is_same(const struct caller *a, const struct caller *b)
{
	return a->is_local == b->is_local &&
	       (a->is_local ? a->uid == b->uid
			    : IN6_ARE_ADDR_EQUAL(&a->address.ip, &b->address.ip));
}

static void drop(struct caller *caller)
{
	caller->is_dropped = true;
	shutdown(caller->socket, SHUT_RDWR);
}

/* Among those of the same caller, or among all. */
static void make_room(const struct callers *callers, struct caller *added, bool is_own, size_t most)
{
	struct caller *oldest = added;
	size_t count = 0;

	vec_for_each (item, &callers->list) {
		struct caller *other = *item;

		if (other->is_dropped || (is_own && !caller_is_same(other, added)))
			continue;
		count++;
		if (!other->is_busy && other->deadline_ns < oldest->deadline_ns)
			oldest = other;
	}
	if (count > most)
		drop(oldest);
}

struct caller *callers_add(struct callers *callers, int socket)
{
	struct caller *caller = xcalloc(1, sizeof(*caller));

	*caller = (struct caller){socket, .uid = NO_USER};
	identify(caller);
	caller_set_busy(caller, false);
	vec_push(&callers->list, caller);
	make_room(callers, caller, true, PER_CALLER);
	make_room(callers, caller, false, MAX_CONNECTIONS);
	return caller;
}

void callers_remove(struct callers *callers, struct caller *caller)
{
	for (size_t i = callers->list.count; i-- > 0;) {
		if (callers->list.items[i] == caller)
			vec_remove(&callers->list, i);
	}
	free(caller);
}

void callers_expire(const struct callers *callers)
{
	uint64_t now_ns = clock_now_ns();

	vec_for_each (caller, &callers->list) {
		if (!(*caller)->is_dropped && now_ns > (*caller)->deadline_ns)
			drop(*caller);
	}
}

void caller_set_busy(struct caller *caller, bool is_busy)
{
	caller->is_busy = is_busy;
	caller->deadline_ns = clock_now_ns() + (is_busy ? BUSY_NS : IDLE_NS);
}

char *caller_describe(const struct caller *caller)
{
	return caller->uid == NO_USER ? address_describe(&caller->address)
				      : xasprintf("uid %u", caller->uid);
}

resident_list rights_collect(const struct rights *rights, const struct node *node)
{
	resident_list list = listing_collect(node, false);

	for (size_t i = list.count; i-- > 0;) {
		if (!rights_cover(rights, list.items[i]->identity.uid, true))
			vec_remove(&list, i);
	}
	return list;
}
