#include "timeline/timeline.h"

#include "base/clock.h"
#include "base/demangle.h"

#define MAX_GAPS 1000
#define MAX_INPUT_BYTES (64U << 20)

/* The first beginning or end of a step that lies after `time_ns`. */
static uint64_t next_step_edge(struct timeline *timeline, uint64_t time_ns)
{
	if (time_ns < timeline->unbroken_from_ns || time_ns >= timeline->unbroken_to_ns) {
		const struct step *step = recording_next_step(timeline->recording, time_ns);

		timeline->unbroken_from_ns = time_ns;
		timeline->unbroken_to_ns = !step		      ? NEVER
					   : step->begin_ns > time_ns ? step->begin_ns
								      : step->end_ns;
	}
	return timeline->unbroken_to_ns;
}

const struct step *timeline_step_at(const struct timeline *timeline, uint64_t time_ns)
{
	const struct step *step = recording_next_step(timeline->recording, time_ns);

	return step && step->begin_ns <= time_ns ? step : NULL;
}

void timeline_add(struct timeline *timeline, const struct span *span)
{
	sorter_add(timeline->sorter, span);
	timeline->span_count += span->kind != SPAN_CALL_SITE;
}

void timeline_place(struct timeline *timeline, struct span *span)
{
	const struct recording *recording = timeline->recording;
	const struct worker_thread *worker =
		span->tid == recording->loop_tid ? NULL : recording_worker(recording, span->tid);
	uint64_t begin_ns =
		max_u64(recording->begin.time_ns, worker && !span->begin_ns ? worker->since_ns : 0);
	uint64_t end_ns = min_u64(recording->end.time_ns, worker ? worker->until_ns : NEVER);

	if (span->end_ns <= begin_ns || span->begin_ns >= end_ns || span->end_ns < span->begin_ns)
		return;
	span->origin_ns = span->begin_ns;
	if (span->begin_ns < begin_ns) {
		span->begin_ns = begin_ns;
		span->flags |= SPAN_CUT_START;
	}
	if (span->end_ns > end_ns) {
		span->end_ns = end_ns;
		span->flags |= SPAN_CUT_END;
	}
	while (span->tid == recording_loop_thread(recording, span->begin_ns) &&
	       next_step_edge(timeline, span->begin_ns) < span->end_ns) {
		struct span rest = span_split(span, next_step_edge(timeline, span->begin_ns));

		timeline_add(timeline, span);
		*span = rest;
	}
	timeline_add(timeline, span);
}

uint32_t timeline_add_name(struct timeline *timeline, const char *name)
{
	return names_add(&timeline->names, name, strlen(name));
}

uint32_t timeline_add_kernel_name(struct timeline *timeline, const char *mangled)
{
	cleanup_free char *demangled = starts_with(mangled, "_Z") ? demangle(mangled) : NULL;

	return timeline_add_name(timeline, demangled ? demangled : mangled);
}

uint32_t timeline_add_inputs(struct timeline *timeline, const void *words, size_t size)
{
	struct names *inputs = &timeline->inputs;
	size_t before = inputs->list.count;

	if (!size)
		return 0;
	if (timeline->input_bytes > MAX_INPUT_BYTES) {
		uint32_t id = names_find(inputs, words, size) + 1;

		timeline->inputs_dropped |= !id;
		return id;
	}

	uint32_t id = names_add(inputs, words, size) + 1;

	timeline->input_bytes += id > before ? size : 0;
	return id;
}

void timeline_note_gap(struct timeline *timeline, const struct spool_gap *gap, uint64_t since_ns)
{
	const struct recording *recording = timeline->recording;

	if (gap->header.time_ns < recording->begin.time_ns || since_ns >= recording->end.time_ns)
		return;
	timeline->lost_events += gap->lost;
	timeline->lost_markers += gap->lost_markers;
	if (timeline->gaps.count < MAX_GAPS)
		vec_push(&timeline->gaps,
			 (struct gap){max_u64(since_ns, recording->begin.time_ns), gap->lost});
}

void timeline_begin(struct timeline *timeline, const struct recording *recording, int scratch)
{
	*timeline = (struct timeline){
		.recording = recording,
		.nodes = {.recording = recording, .names = &timeline->names},
		.sorter = sorter_create(scratch, SPANS_IN_MEMORY, NULL),
	};
	/* First, so that operators keep their numbers. */
	for (size_t i = 0; recording->operators && i < recording->operators->list.count; i++) {
		const struct name *name = names_get(recording->operators, (uint32_t)i);

		names_add(&timeline->names, name->text, name->length);
	}
	timeline->steps_name = timeline_add_name(timeline, "ProfilerStep*");
	timeline->asides_name = timeline_add_name(timeline, "(steps of other phases)");
	timeline->memory_name = timeline_add_name(timeline, "[memory]");
}

void timeline_deinit(struct timeline *timeline)
{
	nester_deinit(&timeline->nester);
	sorter_destroy(&timeline->sorter);
	vec_free(&timeline->gaps);
	vec_free(&timeline->modules);
	tracks_deinit(&timeline->tracks);
	nodes_deinit(&timeline->nodes);
	blocks_deinit(&timeline->blocks);
	blocks_deinit(&timeline->gpu.blocks);
	names_free(&timeline->gpu.details);
	vec_free(&timeline->gpu.step_names);
	vec_free(&timeline->gpu.edge_calls);
	owners_deinit(&timeline->owners);
	names_free(&timeline->inputs);
	names_free(&timeline->names);
}

/* A window with no measured step counts as one, whole. */
static bool is_unmeasured(struct timeline *timeline, const struct span *span)
{
	if (!timeline->judged_to_ns) {
		vec_for_each (step, &timeline->recording->steps)
			timeline->has_measured_step |= step_is_measured(step);
	}
	if (span->begin_ns < timeline->judged_from_ns || span->begin_ns >= timeline->judged_to_ns) {
		const struct step *step = timeline_step_at(timeline, span->begin_ns);

		timeline->judged_from_ns = span->begin_ns;
		timeline->judged_to_ns = next_step_edge(timeline, span->begin_ns);
		timeline->is_unmeasured = !step || !step_is_measured(step);
	}
	return timeline->has_measured_step &&
	       (timeline->is_unmeasured || (span->kind == SPAN_DEVICE && span->tid == NO_THREAD));
}

int timeline_next(struct timeline *timeline, struct span *ret)
{
	int status;

	while ((status = nester_next(&timeline->nester, timeline->sorter, ret)) > 0 &&
	       !owners_follow(&timeline->owners, &timeline->names, ret))
		continue;
	if (status > 0 && is_unmeasured(timeline, ret))
		ret->flags |= SPAN_UNMEASURED;
	return status;
}
