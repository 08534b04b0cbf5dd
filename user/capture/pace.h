/* How long the trainer's recent steps took, with and without operator probes. Starts zeroed. */
#pragma once

#include "base/util.h"

#define PACE_STEPS 64

struct pace_sample {
	uint64_t durations_ns[PACE_STEPS];
	size_t added;
};

struct pace {
	struct pace_sample all;
	struct pace_sample unprobed;
	struct pace_sample undisturbed; /* nor did attaching compete with them for a core */
};

static inline size_t pace_count(const struct pace_sample *sample)
{
	return min_u64(sample->added, PACE_STEPS);
}

static inline uint64_t pace_percentile(const struct pace_sample *sample, unsigned percent)
{
	return percentile(sample->durations_ns, pace_count(sample), percent);
}

static inline void pace_sample_add(struct pace_sample *sample, uint64_t duration_ns)
{
	sample->durations_ns[sample->added++ % PACE_STEPS] = duration_ns;
}

static inline void pace_add(struct pace *pace, uint64_t duration_ns, bool probed, bool attached)
{
	pace_sample_add(&pace->all, duration_ns);
	if (!probed)
		pace_sample_add(&pace->unprobed, duration_ns);
	if (!probed && attached)
		pace_sample_add(&pace->undisturbed, duration_ns);
}

/* The steps to compare recorded ones with. */
static inline const struct pace_sample *pace_baseline(const struct pace *pace)
{
	return pace->undisturbed.added ? &pace->undisturbed : &pace->unprobed;
}

/* On the quick side, for predicting when a step will come; 0 before the first. */
static inline uint64_t pace_quick_step_ns(const struct pace *pace)
{
	return pace_percentile(pace->unprobed.added ? &pace->unprobed : &pace->all, 25);
}
