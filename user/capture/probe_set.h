/*
 * Probes that are placed and removed together. Either can take the kernel a large part of a
 * second, in which rings must still be drained, so each change runs in a thread of its own.
 * The caller says what it wants and polls; only the caller's thread touches the set's state.
 */
#pragma once

#include "capture/kernel.h"
#include "capture/probe_plan.h"

struct probe_set;

struct probe_set_options {
	const char *name; /* for --verbose */
	struct probe_plan_options plan;
	enum uprobe_method method;
	int program;
	int wake;	  /* an eventfd, written when a change is done */
	bool is_optional; /* if it cannot be placed, only probe_set_has_failed() tells */
};

struct probe_state {
	uint64_t complete_since_ns; /* NEVER unless every probe is in place and staying */
	uint64_t first_placed_ns;   /* when placing first began; NEVER before that */
	uint64_t last_removed_ns;   /* NEVER while the trainer may be meeting any probe */
	uint64_t placing_took_ns, removing_took_ns; /* the last time; 0 before that */
	bool is_removing; /* which goes on for a while after the breakpoints have gone */
};

/* Of no probes at all. */
#define NOTHING_TO_PLACE ((struct probe_state){.placing_took_ns = 1})

/* Makes `state` that of both together. */
static inline void probe_state_join(struct probe_state *state, const struct probe_state *other)
{
	state->complete_since_ns = max_u64(state->complete_since_ns, other->complete_since_ns);
	state->last_removed_ns = max_u64(state->last_removed_ns, other->last_removed_ns);
	state->is_removing |= other->is_removing;
	state->placing_took_ns = state->placing_took_ns && other->placing_took_ns
					 ? max_u64(state->placing_took_ns, other->placing_took_ns)
					 : 0;
}

struct probe_set *probe_set_create(const struct probe_set_options *options);

/* The same sites in a worker, which has the same file as `library`. The rest is for its plan. */
struct probe_set *probe_set_copy(const struct probe_set *set, const struct process *worker,
				 const struct library *library, size_t peers, bool *run_by_peers);

/* Waits until the probes are gone. */
void probe_set_destroy(struct probe_set **set);

/* These accept NULL, as a set that is never placed. */
void probe_set_want(struct probe_set *set, bool placed);
bool probe_set_is_changing(const struct probe_set *set);
bool probe_set_is_lifted(const struct probe_set *set); /* it costs the trainer nothing now */
bool probe_set_has_failed(const struct probe_set *set);
bool probe_set_is_gone(const struct probe_set *set);
const struct probe_state *probe_set_state(const struct probe_set *set);
const struct probe_plan *probe_set_plan(const struct probe_set *set); /* of the latest placing */

/* Why a set of operators counts as complete without its probes: -EDQUOT, -ETIME, or else 0. */
int probe_set_omission(const struct probe_set *set);

/*
 * While this holds, for two seconds at most, a removal leaves the sites that have never run. They
 * cost the trainer nothing, and taking them out keeps a CPU busy for a tenth of a second.
 */
void probe_set_linger(struct probe_set *set, bool may);

/* Has the probes removed and, if still wanted, placed again. They are incomplete from now. */
void probe_set_renew(struct probe_set *set);

/* Takes the breakpoints out of the children that the process has forked. */
void probe_set_sweep(struct probe_set *set);

/*
 * Collects a finished change and starts the next. A failure is final, and is reported unless it is
 * -ESRCH: the process's memory is gone.
 */
int probe_set_poll(struct probe_set *set);
