/*
 * Boils a timeline down to a few layers of intervals: what the loop's thread was doing, and what
 * went on beside it. Operators leave only the runs that they form, so it is far smaller.
 */
#pragma once

#include "analysis/growth.h"
#include "analysis/intervals.h"

enum layer {
	LAYER_DATA,
	LAYER_COMMUNICATION, /* the loop's own calls */
	LAYER_OPTIMIZER,
	LAYER_BACKWARD,
	LAYER_FORWARD,
	LAYER_STATE,	    /* `index` is of a stretch */
	LAYER_ENGINE_STATE, /* the same for autograd's thread, which runs backward on a GPU */
	LAYER_OWN_GC,	    /* of either */
	LAYER_ANY_GC,
	LAYER_COMPILE,
	LAYER_HELD_WORKER, /* a DataLoader's, behind profbpf */
	LAYER_GLOO,
	LAYER_GPU,	   /* any work */
	LAYER_GPU_COMPUTE, /* kernels that are no collectives */
	LAYER_GPU_COLLECTIVE,
	LAYER_LONG_CALL,     /* of CUDA, such as an allocation, on any thread; its name stands for a
				line */
	LAYER_LONG_OPERATOR, /* an outermost one, where there is a GPU */
	LAYER_DRAINED,	     /* the GPU idles because the host waited for it */
	LAYER_COUNT,
};

struct collective {
	uint64_t launch_ns, begin_ns, end_ns;
};

struct context;

struct activity {
	struct timeline *timeline;
	intervals layers[LAYER_COUNT];
	intervals samples;		    /* of the loop's thread */
	VEC(struct collective) collectives; /* kernels, or else gloo's spans; by their launch */
	struct map fetchers;		    /* threads, plus 1 */
	struct map modules;		    /* time by name, plus 1 */
	struct map engines;		    /* time in nodes, by each thread but the loop's */
	uint64_t devices;		    /* a bit for each GPU that ran a kernel */
	struct growth growth;
	uint64_t operators, data_operators;
	bool has_shapes; /* of operators; collectives have their sizes anyway */
	bool has_stacks;
	bool has_workers; /* by the label of a fetch, whether or not they were recorded */

	struct lines lines;
	struct map python_lines;
	VEC(struct context) contexts; /* by depth */
	intervals updates, nodes, waits, gloo;
	uint64_t run_ends_ns; /* a later operator begins a new run */
	bool may_be_saving;
	bool left_nodes; /* the loop has done something else since its latest node */
};

void activity_init(struct activity *activity, struct timeline *timeline);
void activity_deinit(struct activity *activity);

/* In the order of timeline_next(). */
void activity_add(struct activity *activity, const struct span *span);

/* Sorts and merges the layers. */
void activity_finish(struct activity *activity);
