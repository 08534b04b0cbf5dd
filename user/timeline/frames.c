#include "timeline/frames.h"

/* Far beyond what a stack has room for. */
#define MAX_DEPTH 65536

void frames_deinit(struct frames *frames)
{
	vec_for_each (thread, &frames->threads)
		vec_free(&thread->stack);
	vec_free(&frames->threads);
}

/* A thread with no open frame needs no entry, so the list is as long as threads are busy at once.
 */
static inline struct thread_frames *thread_of(struct frames *frames, uint32_t tid)
{
	struct thread_frames *idle = NULL;

	vec_for_each (thread, &frames->threads) {
		if (thread->tid == tid)
			return thread;
		if (!thread->stack.count)
			idle = thread;
	}
	if (!idle) {
		vec_push(&frames->threads, (struct thread_frames){0});
		idle = vec_last(&frames->threads);
	}
	idle->tid = tid;
	return idle;
}

static void emit(const struct frames *frames, struct span *span, uint64_t end_ns, uint16_t flags)
{
	span->end_ns = max_u64(end_ns, span->begin_ns);
	span->flags |= flags;
	frames->emit(frames->context, span);
}

static inline void pop_below(const struct frames *frames, struct thread_frames *thread, uint64_t sp,
			     uint64_t end_ns, uint16_t flags)
{
	while (thread->stack.count && vec_last(&thread->stack)->sp < sp)
		emit(frames, &thread->stack.items[--thread->stack.count].span, end_ns, flags);
}

static inline struct span *push(const struct frames *frames, struct thread_frames *thread,
				const struct spool_frame *record, uint64_t begin_ns)
{
	struct frame *frame = vec_extend(&thread->stack);

	frame->sp = record->sp;
	frame->site_name = record->name;
	frame->span = (struct span){
		.begin_ns = begin_ns,
		.tid = record->header.tid,
		.name = record->name,
		.kind = record->name == frames->node_name ? SPAN_NODE : SPAN_OPERATOR,
		.flags = record->is_node_body ? SPAN_NODE_BODY : 0,
	};
	return &frame->span;
}

static void leave(const struct frames *frames, struct thread_frames *thread,
		  const struct spool_frame *record)
{
	pop_below(frames, thread, record->sp, thread->latest_ns, SPAN_CUT_END);
	if (!thread->stack.count && !frames->after_gap) /* it began before the window */
		push(frames, thread, record, 0);
	if (thread->stack.count && vec_last(&thread->stack)->site_name == record->name)
		emit(frames, &thread->stack.items[--thread->stack.count].span,
		     record->header.time_ns, 0);
}

struct span *frames_follow(struct frames *frames, const struct spool_frame *record)
{
	struct thread_frames *thread = thread_of(frames, record->header.tid);
	uint64_t time_ns = record->header.time_ns;
	struct span *entered = NULL;

	if (record->header.kind == SPOOL_UNWIND) {
		pop_below(frames, thread, record->sp + 1, time_ns, SPAN_THREW);
	} else if (record->header.kind == SPOOL_ENTER) {
		pop_below(frames, thread, record->sp + 1, thread->latest_ns, SPAN_CUT_END);
		if (thread->stack.count < MAX_DEPTH)
			entered = push(frames, thread, record, time_ns);
	} else {
		leave(frames, thread, record);
	}
	thread->latest_ns = time_ns + 1; /* so that a frame cut here still has a length */
	return entered;
}

struct span *frames_innermost(struct frames *frames, uint32_t tid)
{
	struct thread_frames *thread = thread_of(frames, tid);

	return thread->stack.count ? &vec_last(&thread->stack)->span : NULL;
}

struct span *frames_outermost_operator(struct frames *frames, uint32_t tid)
{
	struct thread_frames *thread = thread_of(frames, tid);

	vec_for_each (frame, &thread->stack) {
		if (span_is_operator(&frame->span))
			return &frame->span;
	}
	return NULL;
}

void frames_cut(struct frames *frames, uint64_t time_ns)
{
	frames->after_gap = true;
	vec_for_each (thread, &frames->threads)
		pop_below(frames, thread, UINT64_MAX, time_ns, SPAN_CUT_END);
}
