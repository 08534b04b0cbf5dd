#include "timeline/gpu_merge.h"

#include <inttypes.h>

#include "capture/spool.h"
#include "timeline/gpu_clock.h"
#include "timeline/gpu_names.h"

/* A GPU's times are only estimated on the host's clock. Less than this is no news. */
#define SKEW_NS 10000

#define MAX_DEVICES 256

struct merge {
	struct timeline *timeline;
	struct gpu_clock clock;
	struct gpu_names names;
	struct sorter *sorter;

	/* Ids go up, and wrap. These are of the calls in the window, counted from one of them. */
	bool has_calls;
	uint32_t base;
	int32_t least, most;

	struct first_work {
		uint64_t begin_ns, waited_ns;
	} firsts[MAX_DEVICES];
};

enum launch_time {
	LAUNCHED_EARLIER,
	LAUNCHED_WITHIN,
	LAUNCHED_LATER,
};

uint64_t gpu_merge_room(const struct gpu_recording *gpu)
{
	return (gpu->spool_end - gpu->spool_begin) / offsetof(struct spool_gpu, details);
}

static uint32_t correlation_of(const struct span *span)
{
	return span->kind == SPAN_CUDA ? span->cuda.correlation : span->device.correlation;
}

/* The runtime's call comes before the driver's inside it. */
static int by_correlation(const struct span *a, const struct span *b)
{
	if (correlation_of(a) != correlation_of(b))
		return COMPARE(correlation_of(a), correlation_of(b));
	if (a->kind != b->kind)
		return COMPARE(a->kind, b->kind);
	return a->flags != b->flags ? COMPARE(a->flags, b->flags)
				    : COMPARE(a->begin_ns, b->begin_ns);
}

static enum launch_time time_of(const struct recording *recording, uint64_t time_ns)
{
	if (time_ns < recording->begin.time_ns)
		return LAUNCHED_EARLIER;
	return time_ns < recording->end.time_ns ? LAUNCHED_WITHIN : LAUNCHED_LATER;
}

static void add_call(struct merge *merge, const struct spool_gpu *event, struct span span)
{
	span.kind = SPAN_CUDA;
	span.tid = event->header.tid;
	span.end_ns = max_u64(span.end_ns, span.begin_ns + 1);
	span.flags = event->kind == GPU_DRIVER_CALL ? SPAN_OF_DRIVER : 0;
	span.cuda = (struct span_cuda){.correlation = event->correlation,
				       .callback_id = event->callback_id};
	sorter_add(merge->sorter, &span);
	if (!event->correlation ||
	    time_of(merge->timeline->recording, span.begin_ns) != LAUNCHED_WITHIN)
		return;
	if (!merge->has_calls)
		merge->base = event->correlation;
	merge->has_calls = true;

	int32_t distance = (int32_t)(event->correlation - merge->base);

	merge->least = distance < merge->least ? distance : merge->least;
	merge->most = distance > merge->most ? distance : merge->most;
}

static void add_work(struct merge *merge, const struct spool_gpu *event, struct span span)
{
	const struct gpu_catalog *catalog = merge->timeline->recording->gpu.catalog;
	struct gpu_details details = event->details;
	const uint64_t *device = map_find(&catalog->context_devices, details.context + UINT64_C(1));

	if (event->kind == GPU_SYNC && device)
		details.device = (uint32_t)*device;
	span.kind = SPAN_DEVICE;
	span.flags = details.graph ? SPAN_OF_GRAPH : 0;
	span.origin_ns = span.begin_ns;
	span.device = (struct span_device){
		.end_ns = span.end_ns,
		.correlation = event->correlation,
		.details = 1 + names_add(&merge->timeline->gpu.details, (const char *)&details,
					 sizeof(details)),
		.kind = event->kind,
	};
	sorter_add(merge->sorter, &span);
}

static void on_record(void *context, const struct rec_header *header)
{
	struct merge *merge = context;
	struct timeline *timeline = merge->timeline;
	const struct spool_gpu *event = (const void *)header;
	struct span span = {0};

	if (header->kind == SPOOL_GAP) {
		timeline_note_gap(timeline, (const void *)header,
				  ((const struct spool_gap *)header)->since_ns);
		return;
	}

	bool has_times = event->start && event->end;

	if (has_times &&
	    !(gpu_clock_convert(&merge->clock, event->start, header->time_ns, &span.begin_ns) &&
	      gpu_clock_convert(&merge->clock, event->end, header->time_ns, &span.end_ns))) {
		timeline->gpu.off_clock++;
		return;
	}
	if (!has_times || span.end_ns < span.begin_ns) /* whether it matters shows with its call */
		span.begin_ns = span.end_ns = 0;
	span.name = gpu_names_of(&merge->names, event);
	if (event->kind < GPU_KERNEL)
		add_call(merge, event, span);
	else
		add_work(merge, event, span);
}

/* `call` is NULL if there is no record of it. */
static enum launch_time launch_time_of(const struct merge *merge, const struct span *work,
				       const struct span *call)
{
	const struct recording *recording = merge->timeline->recording;
	int32_t distance = (int32_t)(work->device.correlation - merge->base);

	if (call || !merge->has_calls || !work->device.correlation)
		return time_of(recording, call ? call->begin_ns : work->origin_ns);
	if (distance < merge->least)
		return LAUNCHED_EARLIER;
	return distance <= merge->most ? LAUNCHED_WITHIN : LAUNCHED_LATER;
}

/* If a GPU's first work had to wait, then for work of which there is no record. */
static void note_first(struct merge *merge, const struct span *work, const struct span *call)
{
	const struct timeline *timeline = merge->timeline;
	struct first_work *first =
		&merge->firsts[timeline_details(timeline, work)->device % MAX_DEVICES];
	uint64_t queued_ns = call ? call->end_ns : work->flags & SPAN_EARLIER ? 0 : work->origin_ns;

	queued_ns = max_u64(queued_ns, timeline->recording->begin.time_ns);
	if (work->device.kind != GPU_SYNC &&
	    (!first->begin_ns || work->origin_ns < first->begin_ns))
		*first = (struct first_work){work->origin_ns,
					     work->origin_ns - min_u64(work->origin_ns, queued_ns)};
}

static void place_work(struct merge *merge, struct span work, const struct span *call)
{
	struct timeline *timeline = merge->timeline;
	const struct recording *recording = timeline->recording;
	enum launch_time launched = launch_time_of(merge, &work, call);
	bool is_sync = work.device.kind == GPU_SYNC;

	/* What runs on from before is shown, or the GPU would seem idle. */
	if (launched == LAUNCHED_LATER ||
	    (launched == LAUNCHED_EARLIER &&
	     (is_sync || work.device.end_ns <= recording->begin.time_ns)))
		return;
	if (!work.origin_ns) {
		timeline->gpu.untimed++;
		return;
	}
	if (launched == LAUNCHED_EARLIER) {
		work.flags |= SPAN_EARLIER;
		if (work.origin_ns < recording->begin.time_ns) {
			work.origin_ns = recording->begin.time_ns;
			work.flags |= SPAN_CUT_START;
		}
	} else if (call) {
		work.tid = call->tid;
		work.begin_ns = call->begin_ns;
		if (work.origin_ns + SKEW_NS < call->begin_ns)
			timeline->gpu.skew_ns =
				max_u64(timeline->gpu.skew_ns, call->begin_ns - work.origin_ns);
	} else {
		timeline->gpu.unjoined++;
	}
	note_first(merge, &work, call);
	work.end_ns = work.begin_ns;
	timeline->gpu.work_count += span_is_device_work(&work);
	timeline_add(timeline, &work);
}

static void place_call(struct timeline *timeline, struct span call)
{
	vec_for_each (probed, &timeline->gpu.edge_calls) {
		if (probed->tid == call.tid && call.begin_ns < probed->end_ns &&
		    call.end_ns > max_u64(probed->begin_ns, timeline->recording->begin.time_ns))
			probed->end_ns = 0;
	}
	timeline_place(timeline, &call);
}

static bool launches_kernel(const struct timeline *timeline, const struct span *call)
{
	const char *name = names_get(&timeline->names, call->name)->text;

	return time_of(timeline->recording, call->begin_ns) == LAUNCHED_WITHIN &&
	       (strstr(name, "LaunchKernel") || strstr(name, "GraphLaunch"));
}

static int join(struct merge *merge)
{
	struct timeline *timeline = merge->timeline;
	struct span span, call = {0};
	bool awaits_work = false;
	int status;

	while ((status = sorter_next(merge->sorter, &span)) > 0) {
		bool has_call =
			call.cuda.correlation && call.cuda.correlation == correlation_of(&span);

		if (span.kind == SPAN_DEVICE) {
			timeline->gpu.fruitless -= has_call && awaits_work;
			awaits_work = false;
			place_work(merge, span, has_call ? &call : NULL);
		} else if (!has_call && span.begin_ns) {
			call = span;
			awaits_work = launches_kernel(timeline, &call);
			timeline->gpu.fruitless += awaits_work;
			place_call(timeline, call);
		}
	}
	vec_for_each (probed, &timeline->gpu.edge_calls)
		timeline_place(timeline, probed);
	for (size_t i = 0; i < MAX_DEVICES; i++)
		timeline->gpu.unseen_ns =
			max_u64(timeline->gpu.unseen_ns, merge->firsts[i].waited_ns);
	return status;
}

/* Under the host's name, TensorBoard and HolisticTraceAnalysis take each for one more step. */
static void name_steps(struct timeline *timeline)
{
	vec_for_each (step, &timeline->recording->steps) {
		cleanup_free char *name = step->is_aside ? step_describe(step)
							 : xasprintf("Step#%" PRIu64, step->number);

		vec_push(&timeline->gpu.step_names, timeline_add_name(timeline, name));
	}
}

int gpu_merge(struct timeline *timeline, int scratch)
{
	const struct gpu_recording *gpu = &timeline->recording->gpu;
	struct merge merge = {.timeline = timeline,
			      .names.timeline = timeline,
			      .sorter = sorter_create(scratch, SPANS_IN_MEMORY, by_correlation)};

	name_steps(timeline);
	gpu_clock_init(&merge.clock, &gpu->clock);
	timeline->gpu.clock_step_ns = merge.clock.largest_step_ns;

	int error = spool_read(gpu->spool, gpu->spool_begin, gpu->spool_end, gpu->spool_shared,
			       on_record, &merge);

	if (!error)
		error = join(&merge);
	timeline->lost_events += timeline->gpu.untimed + timeline->gpu.off_clock;
	sorter_destroy(&merge.sorter);
	gpu_names_deinit(&merge.names);
	gpu_clock_deinit(&merge.clock);
	return error;
}
