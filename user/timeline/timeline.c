#include "timeline/timeline.h"

#include <inttypes.h>

#include "capture/spool.h"
#include "timeline/frames.h"

#define SPANS_IN_MEMORY (1U << 18)
#define MAX_GAPS 1000

struct builder {
	struct timeline *timeline;
	struct frames frames;
};

/* The first beginning or end of a step that lies after `time_ns`. */
static uint64_t next_step_edge(const struct recording *recording, uint64_t time_ns)
{
	size_t low = 0, high = recording->steps.count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (recording->steps.items[middle].end_ns <= time_ns)
			low = middle + 1;
		else
			high = middle;
	}
	if (low == recording->steps.count)
		return UINT64_MAX;

	const struct step *step = &recording->steps.items[low];

	return step->begin_ns > time_ns ? step->begin_ns : step->end_ns;
}

static void add(struct timeline *timeline, const struct span *span)
{
	sorter_add(timeline->sorter, span);
	timeline->span_count++;
}

/* Cuts the span to the window, and splits it at step edges so that every step stays whole. */
static void place(void *context, struct span span)
{
	struct timeline *timeline = context;
	const struct recording *recording = timeline->recording;

	if (span.end_ns <= recording->begin.time_ns || span.begin_ns >= recording->end.time_ns ||
	    span.end_ns < span.begin_ns)
		return;
	span.origin_ns = span.begin_ns;
	if (span.begin_ns < recording->begin.time_ns) {
		span.begin_ns = recording->begin.time_ns;
		span.flags |= SPAN_CUT_START;
	}
	if (span.end_ns > recording->end.time_ns) {
		span.end_ns = recording->end.time_ns;
		span.flags |= SPAN_CUT_END;
	}
	while (span.tid == recording->loop_tid &&
	       next_step_edge(recording, span.begin_ns) < span.end_ns) {
		struct span rest = span_split(&span, next_step_edge(recording, span.begin_ns));

		add(timeline, &span);
		span = rest;
	}
	add(timeline, &span);
}

static uint32_t add_name(struct timeline *timeline, const char *name)
{
	return names_add(&timeline->names, name, strlen(name));
}

/* A trainer's own torch.profiler labels its steps too, and readers would take those for ours. */
static uint32_t add_label_name(struct timeline *timeline, const char *name, size_t length)
{
	static const char RESERVED[] = "ProfilerStep";
	const size_t reserved = sizeof(RESERVED) - 1;

	if (length < reserved || memcmp(name, RESERVED, reserved) != 0)
		return names_add(&timeline->names, name, length);

	cleanup_free char *renamed =
		xasprintf("trainer's step %.*s", (int)(length - reserved), name + reserved);

	return add_name(timeline, renamed);
}

static void on_span(struct timeline *timeline, const struct spool_span *record)
{
	bool backward = record->flags & SPOOL_SPAN_BACKWARD;

	if (record->only_window && record->only_window != timeline->recording->window)
		return;
	place(timeline,
	      (struct span){
		      .begin_ns = record->begin_ns,
		      .end_ns = record->header.time_ns,
		      .tid = record->header.tid,
		      .name = backward ? add_name(timeline, BACKWARD_NAME)
				       : add_label_name(timeline, (const char *)(record + 1),
							record->name_length),
		      .kind = backward ? SPAN_BACKWARD : SPAN_LABEL,
		      .flags = (record->flags & SPOOL_SPAN_UNFINISHED ? SPAN_CUT_END : 0) |
			       (record->flags & SPOOL_SPAN_THREW ? SPAN_THREW : 0),
	      });
}

static void on_gap(struct builder *builder, const struct spool_gap *gap)
{
	struct timeline *timeline = builder->timeline;
	const struct recording *recording = timeline->recording;

	frames_cut(&builder->frames, gap->since_ns);
	if (gap->header.time_ns < recording->begin.time_ns ||
	    gap->since_ns >= recording->end.time_ns)
		return;
	timeline->lost_events += gap->lost;
	timeline->lost_markers += gap->lost_markers;
	if (timeline->gaps.count < MAX_GAPS)
		vec_push(&timeline->gaps,
			 (struct gap){max_u64(gap->since_ns, recording->begin.time_ns), gap->lost});
}

static void on_record(void *context, const struct rec_header *record)
{
	struct builder *builder = context;

	if (record->kind == SPOOL_SPAN)
		on_span(builder->timeline, (const void *)record);
	else if (record->kind == SPOOL_GAP)
		on_gap(builder, (const void *)record);
	else if (record->kind == SPOOL_FAILED_READ)
		builder->timeline->failed_reads +=
			record->time_ns <= builder->timeline->recording->end.time_ns;
	else
		frames_follow(&builder->frames, (const void *)record);
}

static void add_steps(struct timeline *timeline)
{
	vec_for_each (step, &timeline->recording->steps) {
		cleanup_free char *name = xasprintf(STEP_PREFIX "%" PRIu64, step->number);

		place(timeline, (struct span){
					.begin_ns = step->begin_ns,
					.end_ns = step->end_ns,
					.tid = timeline->recording->loop_tid,
					.name = add_name(timeline, name),
					.kind = SPAN_STEP,
					.flags = step->whole ? 0 : SPAN_CUT_END,
				});
	}
}

int timeline_init(struct timeline *timeline, const struct recording *recording, int scratch)
{
	struct builder builder = {timeline, {.emit = place, .context = timeline}};

	*timeline = (struct timeline){.recording = recording,
				      .sorter = sorter_create(scratch, SPANS_IN_MEMORY)};
	/* First, so that operators keep their numbers. */
	vec_for_each (name, &recording->operators->list)
		names_add(&timeline->names, name->text, name->length);
	add_steps(timeline);

	int error = spool_read(recording, on_record, &builder);

	frames_cut(&builder.frames, recording->end.time_ns);
	frames_deinit(&builder.frames);
	return error;
}

void timeline_deinit(struct timeline *timeline)
{
	nester_deinit(&timeline->nester);
	sorter_destroy(&timeline->sorter);
	vec_free(&timeline->gaps);
	names_free(&timeline->names);
}

int timeline_next(struct timeline *timeline, struct span *ret)
{
	return nester_next(&timeline->nester, timeline->sorter, ret);
}
