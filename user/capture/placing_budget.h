/*
 * One budget of time for placing the operator probes of a whole job.
 *
 * For each site the kernel visits every process that has libtorch, and holds up the machine's forks
 * meanwhile. So the cost grows with the square of a job's processes, and removing the probes costs
 * as much again. The ranks come first. If all of their 6,000 sites would cost too much, or take too
 * much memory, they are narrowed to the operators that have run. Workers get what is left.
 */
#pragma once

#include "base/util.h"

enum narrowing {
	NARROWING_NONE,
	NARROWING_ASKED, /* by --only-used-operators */
	NARROWING_FOR_TIME,
	NARROWING_FOR_MEMORY,
};

enum budget_user {
	BUDGET_RANK,
	BUDGET_WORKER,
};

/* The workers' account begins anew when the first rank enters either of these. */
enum budget_period {
	PERIOD_ARMED, /* probes are wanted */
	PERIOD_WINDOW,
	PERIOD_COUNT,
};

/* A zeroed one has spent nothing. */
struct placing_budget {
	size_t ranks;
	bool is_unlimited[2];	     /* by user */
	enum narrowing narrowing[2]; /* likewise: once one is narrowed, the rest are too */

	/* The first rank decides for all, as ranks with different sources cannot be compared. */
	bool has_judged_agents, lacks_room_for_agents;

	const void *placer;   /* whose turn it is, or NULL */
	size_t wanting_ranks; /* that want their probes */
	size_t waiting_ranks; /* those of them that do not have them yet */
	uint64_t site_ns;     /* the kernel's CPU time for one site; 0 until it has been measured */
	uint64_t spent_ns;    /* since the latest period began */
	uint64_t since_ns;
	size_t in_period[PERIOD_COUNT]; /* how many ranks are */
};

/* Returns whether it is, or has now become, the turn of `who`. */
bool placing_budget_take_turn(struct placing_budget *budget, const void *who);

/* Notes whether a rank is in that period now. `*was_in` is its own memory of that. */
void placing_budget_follow(struct placing_budget *budget, enum budget_period period, bool *was_in,
			   bool is_in);

/* Whether so many more sites can be placed. A trainer alone can always have all of its own. */
bool placing_budget_affords(const struct placing_budget *budget, enum budget_user user,
			    uint64_t sites);

/* How many sites to place in one call of the kernel, which cannot be interrupted. */
size_t placing_budget_slice(const struct placing_budget *budget);
