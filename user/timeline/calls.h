/*
 * Python calls as spans. Only stacks are seen, never a call's own start or end, so a span runs
 * from the first stack that holds its frame to the end of what the last such stack was taken for.
 * Calls from the same line, with no other stack in between, come out as one.
 */
#pragma once

#include "base/map.h"
#include "capture/recording.h"
#include "timeline/span.h"

#define MODULE_PREFIX "nn.Module: "

/* An nn.Module where it was called from; ids count from 1. */
struct module_use {
	uint32_t parent;
	uint32_t name;	 /* "nn.Module: Linear_0" */
	uint32_t number; /* among its class */
};

typedef VEC(struct module_use) module_uses;

struct thread_calls;

/* Starts zeroed, but for the first five. */
struct calls {
	const struct recording *recording;
	struct names *names;
	module_uses *modules;
	void (*emit)(void *context, struct span span);
	void *context;

	VEC(struct thread_calls) threads;
	struct thread_calls *latest; /* that of `latest_tid`, or NULL */
	uint32_t latest_tid;
	struct map thread_index, function_names, module_numbers, class_counts, module_index;
	VEC(uint32_t) path;
	uint32_t ids;
};

void calls_deinit(struct calls *calls);

void calls_observe(struct calls *calls, const struct spool_stack *stack);

/* The thread was in an operator or a node at this time, under the frames last seen. */
void calls_cover(struct calls *calls, uint32_t tid, uint64_t time_ns);

/* The span has been cut short. The calls around it must last as long, or it would be split. */
void calls_hold(struct calls *calls, const struct span *span);

/* The stack of the top-level operator that the thread is entering, once; or 0. */
uint32_t calls_take_stack(struct calls *calls, uint32_t tid);

/* The innermost module that the thread is in, or 0. */
uint32_t calls_module(struct calls *calls, uint32_t tid);

/* Ends them all, no later than `time_ns`. */
void calls_cut(struct calls *calls, uint64_t time_ns);
