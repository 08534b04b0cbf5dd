/*
 * The shallowest depth: one trainer's steps, and a few samples of its Python stack, for as long as
 * it runs. Only labels and backward are probed, and nothing is spooled. Poll it a few times a
 * second, and when `wake` is written, its bell rings or a child exits.
 */
#pragma once

#include "capture/kernel.h"
#include "capture/phase.h"
#include "capture/stack_log.h"

struct watched_step {
	uint64_t begin_ns, end_ns;
	uint64_t data_ns, backward_ns;
	bool knows_data; /* the loop's own thread fetches */
	enum phase phase;
};

struct watch_options {
	enum uprobe_method method;
	int wake;	     /* an eventfd */
	unsigned stack_rate; /* samples for each second on a CPU; 0 for none */
	void (*step)(void *context, const struct watched_step *step);
	void *context;
};

struct watch_counts {
	uint64_t hits, lost;
};

struct watch;

/* The process must outlive the watch. Reports a failure. */
int watch_start(struct process *process, const struct watch_options *options, struct watch **ret);
void watch_destroy(struct watch **watch);

/* -ESRCH once the process has exited or called exec. Any failure begins to remove the probes. */
int watch_poll(struct watch *watch);
void watch_stop(struct watch *watch);
bool watch_is_over(const struct watch *watch);

/* Whether steps would be seen by now. */
bool watch_is_ready(const struct watch *watch);

/* Signalled as the ring fills up, and readable until the next poll: use EPOLLET. */
int watch_bell(const struct watch *watch);

struct watch_counts watch_counts(const struct watch *watch);
const struct stack_log *watch_stacks(const struct watch *watch);

/* The main thread, until steps show another. */
uint32_t watch_loop_thread(const struct watch *watch);
