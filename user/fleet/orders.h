/* The captures that are under way, whoever wanted them, and those that failed lately. */
#pragma once

#include "fleet/errand.h"
#include "fleet/node.h"

enum order_reason {
	ORDER_PERIODIC,
	ORDER_SLOW,
	ORDER_STOPPED,
	ORDER_HTTP, /* these two were asked for */
	ORDER_TENSORBOARD,
	ORDER_REASONS,
};

extern const char *const ORDER_REASON_NAMES[ORDER_REASONS];

/* The furthest ahead that a capture may be asked to begin. */
#define MAX_DELAY_NS (60 * NS_PER_S)

struct order {
	char *id;
	enum order_reason reason;
	uid_t uid;
	VEC(struct dated_pid) members;
	struct child child;
	bool is_dump, is_interrupted;
	uint64_t overdue_ns;  /* from then on it holds up no other job's order */
	uint64_t deadline_ns; /* for its end; once it has failed, for forgetting it */
	char *failure;	      /* NULL while it runs */
};

struct orders_options {
	struct errand_plan
		plan; /* of the captures that nobody asked for; the others take its depth */
	uint64_t max_duration_ns;
	long max_captures; /* of those asked for, at once */
	bool is_public;	   /* --pid has named the jobs */
};

/* Starts zeroed, but for the first three. */
struct orders {
	const struct orders_options *options;
	struct node *node;
	struct store *store;
	VEC(struct order) list;
	uint64_t stored[ORDER_REASONS], failed[ORDER_REASONS];
};

/* Kills those that are under way. */
void orders_deinit(struct orders *orders);

/*
 * Captures all of the trainer's job that is on this node. Returns the id, which the caller frees,
 * or -EINVAL for a plan past the limits, -EBUSY, or -EIO, and then why.
 */
int orders_place(struct orders *orders, const struct resident *trainer, enum order_reason reason,
		 const struct errand_plan *plan, char **ret);

void orders_poll(struct orders *orders);

/* NULL once it is in the store. It holds until the orders next change. */
struct order *orders_find(const struct orders *orders, const char *id);

bool orders_has_unasked(const struct orders *orders);
bool orders_covers(const struct orders *orders, const struct resident *trainer);
