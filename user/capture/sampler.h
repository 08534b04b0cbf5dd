/*
 * Runs a BPF program every SPOT_PERIOD_NS of each thread's own time on a CPU; for stacks, also
 * every SAMPLE_PERIOD_NS and whenever it leaves one. Idle threads and other processes are never
 * interrupted.
 */
#pragma once

#include <pthread.h>

#include "target/process.h"

/* A zeroed one has no threads. */
struct sampler {
	VEC(int) events;
	bool running;
};

/*
 * A machine's first event for a thread waits some 15 ms for the kernel to switch its hooks on, and
 * they stay on for a second after the last. These two have that wait pass during what lies between
 * them, which must not fork.
 */
struct sampler_warmup {
	pthread_t thread;
	bool has_begun;
};

struct sampler_warmup sampler_begin_warmup(void);
void sampler_end_warmup(struct sampler_warmup *warmup);

/* Covers the threads that exist and those that they start. Reports nothing. */
int sampler_open(struct sampler *sampler, const struct process *process, int program,
		 bool with_stacks);

/* The same, but it runs when a thread uses this byte, by one of the CPU's watchpoints. */
int sampler_watch(struct sampler *sampler, const struct process *process, int program,
		  uint64_t address);

/*
 * How many times as long memset() takes in a thread that has a watchpoint, wherever that points; 0
 * if it cannot be measured.
 */
unsigned sampler_watch_slowdown(void);

/* Of that thread alone, at another period. */
int sampler_open_thread(struct sampler *sampler, uint32_t tid, int program, uint64_t period_ns);
void sampler_close(struct sampler *sampler);

void sampler_run(struct sampler *sampler, bool running);
