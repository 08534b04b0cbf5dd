/* Kineto's Chrome JSON, written as the spans go by. docs/trace-format.md describes it. */
#pragma once

#include "analysis/summary.h"
#include "output/chrome_args.h"
#include "output/chrome_gpu.h"

struct chrome {
	struct chrome_events events;
	struct chrome_args args;
	struct chrome_gpu gpu;
	uint32_t tid;
};

void chrome_begin(struct chrome *chrome, FILE *out, const struct timeline *timeline,
		  const struct summary *summary, const char *trace_name, const char *host_name);
void chrome_add(struct chrome *chrome, const struct span *span, struct work work);
void chrome_end(struct chrome *chrome);

/* Adds `not_measured` and `warnings` to an object that has other members. */
void chrome_write_caveats(FILE *out, const struct summary *summary);
