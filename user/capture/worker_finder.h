/*
 * Finds a trainer's DataLoader workers among its offspring. Python forks them from the trainer, or
 * starts each as a new program (`spawn`), or has a server of its own fork them (`forkserver`).
 */
#pragma once

#include "capture/details.h"
#include "capture/recording.h"

/* It stays where it was allocated, since its parts point to each other. */
struct found_worker {
	struct process process;
	struct library torch;
	struct worker_memory memory;
	uint64_t unborn_ns, found_ns; /* it began between these */

	/* While it is only a candidate. */
	uint64_t next_look_ns, next_stack_ns;
	bool is_grandchild, is_stranger;
};

/* Starts zeroed, but for the first two. */
struct worker_finder {
	struct probes *probes;
	const struct details *details;

	VEC(struct found_worker *) candidates;
	struct map judged; /* by pid; see enum judgement */
	uint32_t offspring;
	uint64_t looked_ns;
	uint64_t stranger_ns; /* when a stranger last turned out a worker, or ended */
};

void worker_finder_deinit(struct worker_finder *finder);

/* The next that has come to a worker's loop, or NULL. The programs can serve it. */
struct found_worker *worker_finder_next(struct worker_finder *finder, uint64_t now_ns);

/* Adds the children that may have run in the window without being known as workers. */
void worker_finder_describe(const struct worker_finder *finder, struct recording *recording);

/* Lets go of the process, and keeps its pid and what has been read from it. */
void found_worker_close(struct found_worker *worker);
void found_worker_free(struct found_worker *worker);
