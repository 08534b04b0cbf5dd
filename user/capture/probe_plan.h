/* Which of a set's sites are placed, in which order, and how many at a time. */
#pragma once

#include "capture/memory_guard.h"
#include "capture/placing_budget.h"
#include "target/sites.h"

/* What it points to must outlive the plan. */
struct probe_plan_options {
	const struct process *process;
	const struct library *library;
	const struct memory_guard *guard;
	const struct site *sites; /* are copied */
	size_t count;

	/* Only operators have these, and only they can be narrowed. */
	struct placing_budget *budget;
	enum budget_user user;
	size_t peers; /* how many such sets the job wants, with this one */
	bool skips_idle;
	bool *run_by_peers; /* of each site, or NULL: a new worker will run what the earlier ones
			       have */
};

struct probe_plan {
	struct probe_plan_options options;
	struct site *sites; /* by offset */
	bool *was_idle;	    /* of each site, when the plan was made */
	enum narrowing narrowing;

	/* The idle sites and then the others, each by offset; and all of those by offset. */
	uint64_t *offsets, *sorted;
	size_t count, idle_count;
	size_t placed; /* how many of `offsets`; the owner keeps it current */
};

void probe_plan_init(struct probe_plan *plan, const struct probe_plan_options *options);
void probe_plan_deinit(struct probe_plan *plan);

/* Chooses the sites anew, with none of them placed. */
void probe_plan_make(struct probe_plan *plan);

struct probe_slice {
	size_t count;
	int claim; /* on its memory, or -1; the caller closes it once the slice is placed */
};

/*
 * The next sites to place. -EAGAIN if the job cannot afford the rest: remove what is placed and
 * make the plan again, which narrows it. -EDQUOT if there is no memory even for the least, and
 * -ETIME if a worker's share of the time is used up.
 */
int probe_plan_next(struct probe_plan *plan, size_t links_left, struct probe_slice *ret);

/* What the sites from `from` to `to` copy: each page with a breakpoint becomes the process's own.
 */
uint64_t probe_plan_bytes(const struct probe_plan *plan, size_t from, size_t to);

/* The reason for a narrowing, in words for `not_measured`. */
const char *narrowing_describe(enum narrowing narrowing, enum budget_user user,
			       const struct memory_guard *guard);

/* Adds the sites that first ran after the plan was made. Returns false if there is no telling. */
bool probe_plan_list_woken(const struct probe_plan *plan, struct sites *ret);
