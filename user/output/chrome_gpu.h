/* The GPU's side of a Chrome trace: devices, their work, flows from its launches, annotations. */
#pragma once

#include "analysis/gpu_ranges.h"
#include "output/chrome_events.h"

struct chrome_gpu {
	struct chrome_events *events;
	struct gpu_ranges ranges;
	struct map named; /* devices and streams */
	uint32_t flow;	  /* the latest that has begun */
};

void chrome_gpu_init(struct chrome_gpu *gpu, struct chrome_events *events);

/* Top-level keys, each with the comma after it. */
void chrome_gpu_write_devices(const struct chrome_gpu *gpu);

/* For every span, in the order of timeline_next(). */
void chrome_gpu_add(struct chrome_gpu *gpu, const struct span *span);
void chrome_gpu_end(struct chrome_gpu *gpu);
