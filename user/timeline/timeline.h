/* A recording as properly nested spans, read in a stream. Needs no privilege. */
#pragma once

#include "capture/recording.h"
#include "timeline/nester.h"

#define BACKWARD_NAME "autograd::backward"
#define STEP_PREFIX "ProfilerStep#"

struct gap {
	uint64_t time_ns;
	uint32_t lost;
};

struct timeline {
	const struct recording *recording;
	struct names names;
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
