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
static struct thread_frames *thread_of(struct frames *frames, uint32_t tid)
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

static void emit(const struct frames *frames, uint32_t tid, struct frame frame, uint64_t end_ns,
		 uint16_t flags)
{
	frames->emit(frames->context, (struct span){
					      .begin_ns = frame.begin_ns,
					      .end_ns = max_u64(end_ns, frame.begin_ns),
					      .tid = tid,
					      .name = frame.name,
					      .kind = SPAN_OPERATOR,
					      .flags = flags,
				      });
}

static void pop_below(const struct frames *frames, struct thread_frames *thread, uint64_t sp,
		      uint64_t end_ns, uint16_t flags)
{
	while (thread->stack.count && vec_last(&thread->stack)->sp < sp)
		emit(frames, thread->tid, thread->stack.items[--thread->stack.count], end_ns,
		     flags);
}

void frames_follow(struct frames *frames, const struct spool_frame *record)
{
	struct thread_frames *thread = thread_of(frames, record->header.tid);
	struct frame frame = {record->sp, record->header.time_ns, record->name};

	if (record->header.kind == SPOOL_UNWIND) {
		pop_below(frames, thread, frame.sp + 1, frame.begin_ns, SPAN_THREW);
	} else if (record->header.kind == SPOOL_ENTER) {
		pop_below(frames, thread, frame.sp + 1, thread->latest_ns, SPAN_CUT_END);
		if (thread->stack.count < MAX_DEPTH)
			vec_push(&thread->stack, frame);
	} else {
		pop_below(frames, thread, frame.sp, thread->latest_ns, SPAN_CUT_END);
		if (thread->stack.count && vec_last(&thread->stack)->name == frame.name)
			emit(frames, thread->tid, thread->stack.items[--thread->stack.count],
			     frame.begin_ns, 0);
		else if (!thread->stack.count &&
			 !frames->after_gap) /* it began before the window */
			emit(frames, thread->tid, (struct frame){.name = frame.name},
			     frame.begin_ns, 0);
	}
	thread->latest_ns = frame.begin_ns + 1; /* so that a frame cut here still has a length */
}

void frames_cut(struct frames *frames, uint64_t time_ns)
{
	frames->after_gap = true;
	vec_for_each (thread, &frames->threads)
		pop_below(frames, thread, UINT64_MAX, time_ns, SPAN_CUT_END);
}
