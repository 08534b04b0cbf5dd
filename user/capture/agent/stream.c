#include "capture/agent/stream.h"

#include "base/clock.h"

static void note_loss(struct agent_stream *stream, uint32_t count, uint64_t now_ns)
{
	struct recorder *recorder = stream->recorder;

	ranges_abandon(&stream->ranges, stream->latest_ns);
	agent_events_forget(&stream->events);
	recorder_note_gap(recorder, count, stream->latest_ns, now_ns);
	if (stream->ends_labels)
		open_spans_abandon_labels(&recorder->spans, recorder->latest_ns);
}

/* How many records a spoilt chunk held is not known. */
static void note_pool_losses(struct agent_stream *stream, uint64_t now_ns)
{
	struct agent_pool *pool = &stream->pool;

	if (!pool->spoilt && !pool->orphaned)
		return;
	if (pool->spoilt)
		stream->spoilt_ns = clock_now_ns();
	note_loss(stream, pool->spoilt + pool->orphaned, now_ns);
	pool->spoilt = pool->orphaned = 0;
}

/* As BPF would have sent it. */
static void on_stack(struct agent_stream *stream, const struct agent_event *event)
{
	struct recorder *recorder = stream->recorder;
	const struct agent_record *record = &event->record;
	struct {
		struct rec_stack head;
		struct python_frame frames[MAX_FRAMES];
	} stack;
	size_t bytes = min_u64(event->input_bytes, sizeof(stack.frames));

	stack.head = (struct rec_stack){
		.header = {(uint16_t)(sizeof(stack.head) + bytes), REC_STACK, event->tid,
			   record->time_ns},
		.cause = record->detail == STACK_OPERATOR ? STACK_OPERATOR : STACK_MARKER,
		.cut = (record->flags & AGENT_STACK_CUT) != 0,
	};
	memcpy(stack.frames, event->inputs, bytes);
	stream->own_stacks++;
	if (recorder->spans.spooling)
		recorder_add_trainers_stack(recorder, &stack.head);
}

static void on_block(const struct agent_stream *stream, const struct agent_event *event)
{
	struct rec_memory block = {.header = {.tid = event->tid, .time_ns = event->record.time_ns},
				   .address = event->record.object};

	memcpy(&block.size, event->inputs, min_u64(event->input_bytes, sizeof(block.size)));
	if (stream->recorder->spans.spooling)
		recorder_add_block(stream->recorder, &block);
}

static void on_event(void *context, const struct agent_event *event)
{
	struct agent_stream *stream = context;
	struct recorder *recorder = stream->recorder;
	const struct agent_record *record = &event->record;

	recorder->spans.spooling = record->time_ns >= recorder->operators_since_ns;
	recorder->operator_hits++;
	note_pool_losses(stream, record->time_ns);
	if (record->kind == AGENT_RANGE_BEGIN)
		ranges_begin(&stream->ranges, event);
	else if (record->kind == AGENT_RANGE_END)
		ranges_end(&stream->ranges, event, stream->ends_labels);
	else if (record->kind == AGENT_STACK)
		on_stack(stream, event);
	else if (record->kind == AGENT_BLOCK)
		on_block(stream, event);
	else if (!agent_events_follow(&stream->events, event, recorder->spans.spooling))
		note_loss(stream, 1, record->time_ns);
	if (record->flags & AGENT_INPUTS_CUT)
		stream->inputs_dropped_ns = clock_now_ns();
	stream->latest_ns = max_u64(stream->latest_ns, record->time_ns);
	recorder->latest_ns = max_u64(recorder->latest_ns, record->time_ns);
}

void agent_stream_init(struct agent_stream *stream, struct recorder *recorder,
		       int64_t clock_offset_ns)
{
	stream->recorder = recorder;
	stream->pool.deliver = on_event;
	stream->pool.context = stream;
	stream->pool.clock_offset_ns = clock_offset_ns;
	stream->events.spool = &recorder->spool;
	stream->ranges.labels = &recorder->spans;
}

void agent_stream_deinit(struct agent_stream *stream)
{
	agent_pool_deinit(&stream->pool);
	agent_events_deinit(&stream->events);
	ranges_deinit(&stream->ranges);
}

void agent_stream_begin(struct agent_stream *stream, struct agent_memory *memory, uint32_t session)
{
	agent_pool_begin(&stream->pool, memory, session);
	stream->read_until_ns = stream->latest_ns = stream->pool.began_ns;
	stream->dropped = 0;
	stream->lost_markers_before = stream->recorder->lost_markers;
}

void agent_stream_end(struct agent_stream *stream)
{
	ranges_deinit(&stream->ranges);
	agent_events_forget(&stream->events);
}

static void read_until(struct agent_stream *stream, uint64_t time_ns, uint32_t dropped)
{
	agent_pool_read(&stream->pool, time_ns);
	stream->read_until_ns = max_u64(stream->read_until_ns, time_ns);
	note_pool_losses(stream, time_ns);

	uint32_t count = counter_advance(&stream->dropped, dropped);

	if (count)
		note_loss(stream, count, time_ns);
}

/* Each marker carries the count of drops, which puts a gap before the end of its step. */
void agent_stream_precede(struct agent_stream *stream, const struct rec_header *record)
{
	const struct rec_marker *marker = (const void *)record;
	bool is_marker = record_is_marker(record);

	if (record->time_ns < stream->pool.began_ns)
		return;
	read_until(stream, record->time_ns, is_marker ? marker->agent_dropped : stream->dropped);
	if (record->kind == REC_LABEL)
		ranges_note_label(&stream->ranges, marker->object);
	else if (is_marker && marker->role == SITE_AGENT)
		agent_pool_claim(&stream->pool, marker->object, record->tid);
}

void agent_stream_catch_up(struct agent_stream *stream, uint64_t now_ns, uint32_t dropped)
{
	if (stream->recorder->lost_markers != stream->lost_markers_before)
		agent_pool_adopt(&stream->pool);
	read_until(stream, now_ns, dropped);
}
