/* The `args` that an event has beside its ids. Each is written with the comma before it. */
#pragma once

#include "analysis/flops.h"
#include "output/batch.h"

/* Starts zeroed, but for `timeline`. Inputs and stacks repeat, so their text is kept. */
struct chrome_args {
	const struct timeline *timeline;
	struct map text_index;
	VEC(struct name) texts;
};

void chrome_args_deinit(struct chrome_args *args);

void chrome_args_write(struct chrome_args *args, struct batch *batch, const struct span *span,
		       struct work work);

void chrome_args_write_inputs(FILE *out, const struct timeline *timeline, const struct span *span);
