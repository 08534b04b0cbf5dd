/* How long the trainer's recent steps took, with and without operator probes. Starts zeroed. */
#pragma once

#include "base/util.h"

#define PACE_STEPS 64

struct pace_sample {
	uint64_t durations_ns[PACE_STEPS];
	size_t added;
};

struct pace {
	struct pace_sample all, unprobed;
};

static inline size_t pace_count(const struct pace_sample *sample)
{
	return min_u64(sample->added, PACE_STEPS);
}

static inline uint64_t pace_percentile(const struct pace_sample *sample, unsigned percent)
{
	return percentile(sample->durations_ns, pace_count(sample), percent);
}

static inline void pace_add(struct pace *pace, uint64_t duration_ns, bool probed)
{
	pace->all.durations_ns[pace->all.added++ % PACE_STEPS] = duration_ns;
	if (!probed)
		pace->unprobed.durations_ns[pace->unprobed.added++ % PACE_STEPS] = duration_ns;
}

/* On the quick side, for predicting when a step will come; 0 before the first. */
static inline uint64_t pace_quick_step_ns(const struct pace *pace)
{
	return pace_percentile(pace->unprobed.added ? &pace->unprobed : &pace->all, 25);
}
