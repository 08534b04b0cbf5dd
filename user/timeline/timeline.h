/* A recording as properly nested spans, read in a stream. Needs no privilege. */
#pragma once

#include "capture/recording.h"
#include "target/cuda_api.h"
#include "timeline/blocks.h"
#include "timeline/calls.h"
#include "timeline/nester.h"
#include "timeline/nodes.h"
#include "timeline/owners.h"
#include "timeline/tracks.h"

#define BACKWARD_NAME "autograd::backward"
#define STEP_PREFIX "ProfilerStep#"
#define COLLECTIVE_NUMBER "Collective number"

#define FRUITLESS_LAUNCHES                                                                         \
	"the GPU's work for %" PRIu64 " launches that have no kernel: they failed, were captured " \
	"into a graph, or were not reported"

struct gap {
	uint64_t time_ns;
	uint32_t lost;
};

struct gpu_totals {
	struct names details; /* the distinct ones */
	VEC(struct span)
	edge_calls; /* from probes, across an end of the window; CUPTI may lack them */
	VEC(uint32_t) step_names;
	struct blocks blocks;
	uint64_t peak_allocated, peak_reserved; /* by the allocator's own count */
	uint64_t work_count, probed_calls, unnamed_launches;

	/* CUPTI's records that had no times, were of another clock, or whose call is missing. */
	uint64_t untimed, off_clock, unjoined;
	uint64_t fruitless; /* launches without a kernel */
	uint64_t unseen_ns; /* for which a GPU, at first, kept recorded work waiting */
	uint64_t clock_step_ns;
	uint64_t skew_ns; /* the most by which work seems to begin before its launch */
};

struct timeline {
	const struct recording *recording;
	struct names names;
	struct names inputs; /* the distinct sets of words, and arguments of CUDA's calls */
	size_t input_bytes;
	module_uses modules;
	struct nodes nodes;
	struct blocks blocks;
	struct gpu_totals gpu;
	struct tracks tracks;
	uint32_t steps_name, asides_name, memory_name;
	const char *backend; /* of the collectives that were seen, or NULL */
	bool inputs_dropped; /* there were too many distinct ones */
	uint64_t span_count;
	uint64_t lost_events, lost_markers, failed_reads;
	VEC(struct gap) gaps; /* the first thousand */

	uint64_t unbroken_from_ns, unbroken_to_ns; /* no step edge lies between these */
	uint64_t judged_from_ns, judged_to_ns;	   /* the same, for `is_unmeasured` */
	bool is_unmeasured, has_measured_step;
	struct sorter *sorter;
	struct nester nester;
	struct owners owners;
};

/* In builder.c. Reads the spools once. `scratch` takes what does not fit in memory. Needs a deinit
 * either way. */
int timeline_init(struct timeline *timeline, const struct recording *recording, int scratch);
void timeline_deinit(struct timeline *timeline);

/* Thread by thread, each span before those inside it: 1, 0 at the end, or a negative errno. */
int timeline_next(struct timeline *timeline, struct span *ret);

/* The step in which this time lies, or NULL. */
const struct step *timeline_step_at(const struct timeline *timeline, uint64_t time_ns);

/* The rest of these build it. */
void timeline_begin(struct timeline *timeline, const struct recording *recording, int scratch);

/* Cuts the span to the window, and splits it at step edges, which leaves it changed. */
void timeline_place(struct timeline *timeline, struct span *span);
void timeline_add(struct timeline *timeline, const struct span *span);
uint32_t timeline_add_name(struct timeline *timeline, const char *name);
uint32_t timeline_add_kernel_name(struct timeline *timeline, const char *mangled);

/* From 1; 0 if they are empty, or there is no more room. */
uint32_t timeline_add_inputs(struct timeline *timeline, const void *words, size_t size);

void timeline_note_gap(struct timeline *timeline, const struct spool_gap *gap, uint64_t since_ns);

/* By an id that is not 0. */
static inline const struct cuda_arguments *timeline_arguments(const struct timeline *timeline,
							      uint32_t id)
{
	return (const void *)names_get(&timeline->inputs, id - 1)->text;
}

static inline const struct gpu_details *timeline_details(const struct timeline *timeline,
							 const struct span *work)
{
	return (const void *)names_get(&timeline->gpu.details, work->device.details - 1)->text;
}

/* Of an operator that has them. */
static inline const struct name *timeline_inputs(const struct timeline *timeline,
						 const struct span *span)
{
	return names_get(&timeline->inputs, span->call.inputs - 1);
}

/* Of a kernel or a graph, in CUDA or HIP. A host function is launched too, but runs on no GPU. */
static inline bool timeline_is_launch(const struct timeline *timeline, const struct span *span)
{
	const char *name = names_get(&timeline->names, span->name)->text;

	return span->kind == SPAN_CUDA && strstr(name, "Launch") && !strstr(name, "HostFunc");
}

/* Whether so many launches have no kernel that a GPU which seems idle may not be. */
static inline bool timeline_lacks_kernels(const struct timeline *timeline)
{
	return timeline->gpu.fruitless > 1 + timeline->gpu.work_count / 20;
}

/* Its name where spans are merged, in which all steps are one. */
static inline uint32_t timeline_group_name(const struct timeline *timeline, const struct span *span)
{
	if (span->kind != SPAN_STEP)
		return span->name;
	return span->flags & SPAN_ASIDE ? timeline->asides_name : timeline->steps_name;
}
