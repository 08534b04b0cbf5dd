/* Floating-point operations, from an operator's name and shapes. docs/options.md has the formulas.
 */
#pragma once

#include "timeline/timeline.h"

struct work {
	uint64_t flops;
	bool accounted; /* it has a figure, or lies inside an operator that has */
};

/* Starts zeroed, but for `timeline`. */
struct flop_counter {
	const struct timeline *timeline;
	struct map known; /* by name and inputs: the figure plus 1 */
	uint32_t within;  /* the depth of the open operator that has a figure, plus 1 */
};

void flop_counter_deinit(struct flop_counter *counter);

/* For every span, in the order of timeline_next(). */
struct work flop_counter_add(struct flop_counter *counter, const struct span *span);

/* 0 if there is no formula, or an input that it needs is unknown. */
uint64_t flops_of(const char *name, const struct name *inputs);
