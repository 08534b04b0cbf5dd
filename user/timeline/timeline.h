/* A recording as properly nested spans, read in a stream. Needs no privilege. */
#pragma once

#include "capture/recording.h"
#include "timeline/blocks.h"
#include "timeline/calls.h"
#include "timeline/nester.h"
#include "timeline/nodes.h"

#define BACKWARD_NAME "autograd::backward"
#define STEP_PREFIX "ProfilerStep#"

struct gap {
	uint64_t time_ns;
	uint32_t lost;
};

struct timeline {
	const struct recording *recording;
	struct names names;
	struct names inputs; /* the distinct sets of words */
	module_uses modules;
	struct nodes nodes;
	struct blocks blocks;
	uint32_t steps_name, memory_name;
	bool inputs_dropped; /* there were too many distinct ones */
	uint64_t span_count;
	uint64_t lost_events, lost_markers, failed_reads;
	VEC(struct gap) gaps; /* the first thousand */

	struct sorter *sorter;
	struct nester nester;
};

/* Reads the spool once. `scratch` takes what does not fit in memory. Needs a deinit either way. */
int timeline_init(struct timeline *timeline, const struct recording *recording, int scratch);
void timeline_deinit(struct timeline *timeline);

/* Thread by thread, each span before those inside it: 1, 0 at the end, or a negative errno. */
int timeline_next(struct timeline *timeline, struct span *ret);

/* Of an operator that has them. */
static inline const struct name *timeline_inputs(const struct timeline *timeline,
						 const struct span *span)
{
	return names_get(&timeline->inputs, span->call.inputs - 1);
}

/* Its name where spans are merged, in which all steps are one. */
static inline uint32_t timeline_group_name(const struct timeline *timeline, const struct span *span)
{
	return span->kind == SPAN_STEP ? timeline->steps_name : span->name;
}
