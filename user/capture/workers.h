/*
 * A trainer's DataLoader workers, which the trainer's programs and ring serve too. Samples and
 * states cost little, and every worker has them.
 *
 * Operators need probes for each worker, and for each probe the kernel visits every process that
 * has libtorch and holds up their forks. So they get what the ranks leave of the job's budget.
 */
#pragma once

#include "capture/recording.h"
#include "capture/worker_finder.h"

struct worker;

struct workers {
	struct probes *probes;
	const struct details *details;
	struct worker_finder finder;

	VEC(struct worker *) list;
	struct map threads; /* the process of each thread that has been met */
	bool was_wanted, was_in_window, has_measured, has_too_many;
	uint64_t wanted_since_ns;
	uint64_t refused_ns; /* when the budget last had no time or memory for one */
	bool lacked_memory;
	bool *have_run;		  /* for each of the operators' sites, whether any of them has */
	struct probe_state state; /* of those that were there when probes were first wanted */
};

void workers_init(struct workers *workers, struct probes *probes, const struct details *details);
void workers_deinit(struct workers *workers);

/* Finds new ones, and places or removes probes. No failure ends the capture. */
void workers_poll(struct workers *workers, bool wanted, bool in_window);
bool workers_gone(const struct workers *workers);

/*
 * Gives the worker that wrote the record, or NULL for the trainer. Returns false for a probe's
 * record from before all of that worker's probes were in.
 */
bool workers_admit(struct workers *workers, const struct rec_header *record,
		   struct worker_memory **ret);

/* Lists those that lived in a window which has just closed. */
void workers_describe(const struct workers *workers, struct recording *recording);
