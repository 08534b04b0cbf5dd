/*
 * Who is at the other end of each connection, and what that one may do. A caller's connections can
 * crowd out only its own idle ones, and none may be idle for long.
 */
#pragma once

#include "fleet/listing.h"
#include "fleet/net/address.h"

#define MAX_CONNECTIONS 512
#define NO_USER ((uid_t)-1)

struct caller {
	int socket;
	struct address address;
	bool is_local; /* in our network namespace */
	uid_t uid;     /* of that socket, or NO_USER */
	bool is_busy, is_dropped;
	uint64_t deadline_ns;
};

/* A zeroed one is empty. */
struct callers {
	VEC(struct caller *) list;
};

void callers_deinit(struct callers *callers);

/* A connection that is refused, then or later, is shut down, and its owner sees it end. */
struct caller *callers_add(struct callers *callers, int socket);
void callers_remove(struct callers *callers, struct caller *caller);
void callers_expire(const struct callers *callers);

/* While a request of its is served, it has far longer. */
void caller_set_busy(struct caller *caller, bool is_busy);

bool caller_is_same(const struct caller *a, const struct caller *b);

/* The caller frees it. */
char *caller_describe(const struct caller *caller);

/* What a request may touch. */
struct rights {
	bool has_all;
	uid_t uid;	/* else this user's jobs */
	bool has_named; /* and those that --pid names */
};

/* Root gets no more than any user: a port-forward makes anyone look like root. */
static inline struct rights caller_own_rights(const struct caller *caller, bool are_named)
{
	return (struct rights){.uid = caller->uid, .has_named = caller->is_local && are_named};
}

static inline bool rights_cover(const struct rights *rights, uid_t owner, bool is_named)
{
	return rights->has_all || (rights->has_named && is_named) ||
	       (rights->uid != NO_USER && rights->uid == owner);
}

/* The trainers that they cover. */
resident_list rights_collect(const struct rights *rights, const struct node *node);
