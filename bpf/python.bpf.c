// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Walks the calling thread's Python frames. Only pointers are recorded: names and line tables may
 * lie in pages that are not resident, which the loader can fault in and BPF cannot.
 */
#include "details.h"

#define MAX_SEARCHED_THREADS 2048

/* pthread_self() is the thread pointer on x86-64, and one struct pthread below it on arm64. */
#define PTHREAD_BYTES 4096

/* Linux 6.1's verifier follows a loop turn by turn, at each attach, so a long one is made of two.
 */
#define INNER_TURNS 32

#define FRAME_WORDS 16UL

/* At a fetch, Lightning's iterator over the loader is among so many of the innermost. */
#define LOADER_FRAMES 8

/* torch.ops' __call__ and record_function's __exit__, each of which may have a shim. */
#define EXIT_FRAMES 4

static __always_inline bool is_ours(__u64 state, __u64 thread_pointer)
{
	return thread_pointer - peek(state + settings.python.thread_id) < PTHREAD_BYTES;
}

/* Stops at ours, or at the list's end. */
__noinline __u64 skip_threads(__u64 state, __u64 thread_pointer)
{
	for (int i = 0; i < INNER_TURNS && state && !is_ours(state, thread_pointer); i++)
		state = peek(state + settings.python.thread_next);
	return state;
}

__noinline __u64 search_threads(__u64 state, __u64 thread_pointer)
{
	for (int i = 0; i < MAX_SEARCHED_THREADS / INNER_TURNS && state; i++) {
		state = skip_threads(state, thread_pointer);
		if (state && is_ours(state, thread_pointer))
			return state;
	}
	return 0;
}

static __always_inline __u64 frame_of(__u64 state)
{
	__u64 frame = state ? peek(state + settings.python.thread_frame) : 0;

	return frame && settings.python.has_cframe ? peek(frame + settings.python.cframe_frame)
						   : frame;
}

/* The list is searched once per thread, and again only if a thread state has been added since. */
static __always_inline __u64 innermost_frame(struct thread_state *thread)
{
	__u64 thread_pointer = THREAD_POINTER((struct task_struct *)bpf_get_current_task());
	__u64 frame = is_ours(thread->python, thread_pointer) ? frame_of(thread->python) : 0;

	if (frame)
		return frame;

	const struct relocation *moved = this_relocation();
	__u64 head = peek(moved ? moved->thread_list : settings.python.thread_list),
	      head_id = peek(head + settings.python.thread_id);

	if (head == thread->searched_head && head_id == thread->searched_head_id)
		return 0;
	thread->searched_head = head;
	thread->searched_head_id = head_id;
	thread->python = search_threads(head, thread_pointer);
	return frame_of(thread->python);
}

#define FRAME_FIELD(type, words, offset)                                                           \
	(*(type *)((char *)(words) + ((offset) & (FRAME_WORDS * 8 - sizeof(type)))))

#define CODE_FIELD(type, scratch, offset)                                                          \
	(*(type *)((char *)(scratch)->pointee +                                                    \
		   (((offset)-CODE_START) & (CODE_BYTES - sizeof(type)))))

/* Each read costs a fifth of a microsecond, and a watch makes them at every step. */
static __always_inline bool wants_self(const struct scratch *scratch, __u64 code, __u64 depth)
{
	if (scratch->stack.head.cause == STACK_SITE && depth < LOADER_FRAMES)
		return true;
	return !scratch->module_call || scratch->module_call == code;
}

/* Returns the frame before it. */
__noinline __u64 put_frame(struct scratch *scratch, __u64 frame)
{
	const struct python_layout *layout = &settings.python;

	if (!scratch)
		return 0;

	/* A frame need have no local, so only a watch, which can spare a stack, reads past it. */
	bool with_local = only_steps && layout->frame_locals < FRAME_WORDS * 8;
	__u64 *words = scratch->arguments, at = scratch->used;
	__u64 size = with_local ? layout->frame_locals + 8 : layout->frame_bytes;

	keep_in_register(at);
	keep_in_register(size);
	if (size > FRAME_WORDS * 8 || !scratch_read(scratch, words, size, frame))
		return 0;

	__u64 previous = FRAME_FIELD(__u64, words, layout->frame_previous);
	__u64 code = UNTAGGED(FRAME_FIELD(__u64, words, layout->frame_code));

	if (layout->frame_owner &&
	    FRAME_FIELD(__u8, words, layout->frame_owner) >= FIRST_SHIM_OWNER)
		return previous;
	if (at >= MAX_FRAMES) {
		scratch->stack.head.cut = true;
		return 0;
	}

	struct python_frame *record = &scratch->stack.frames[at];

	scratch->used++;
	record->code = code;
	record->position = FRAME_FIELD(__u32, words, layout->frame_position) -
			   (layout->frame_owner ? (__u32)code : 0);
	bpf_probe_read_user(scratch->pointee, CODE_BYTES, (const void *)(code + CODE_START));
	record->check = code_check(CODE_FIELD(__u64, scratch, layout->code_name),
				   CODE_FIELD(__u64, scratch, layout->code_file),
				   CODE_FIELD(__u32, scratch, layout->code_first_line));
	record->self = record->self_type = 0;
	if (wants_self(scratch, code, at)) {
		record->self = UNTAGGED(with_local ? FRAME_FIELD(__u64, words, layout->frame_locals)
						   : peek(frame + layout->frame_locals));
		record->self_type = only_steps ? 0 : peek(record->self + OBJECT_TYPE);
	}
	return previous;
}

__noinline __u64 put_frames(struct scratch *scratch, __u64 frame)
{
	for (int i = 0; i < INNER_TURNS && frame; i++)
		frame = put_frame(scratch, frame);
	return frame;
}

__noinline int send_stack(struct thread_state *thread, __u32 cause)
{
	if (!thread || !settings.python.thread_list ||
	    !(settings.recording || cause == STACK_SITE || cause == STACK_TRIAL))
		return 0;

	__u64 frame = innermost_frame(thread);

	if (!frame && !thread->python)
		return 0;

	struct scratch *scratch = scratch_claim();

	if (!scratch)
		return count_loss();
	scratch->stack.head.cause = cause;
	scratch->stack.head.cut = false;
	/* Every other frame may be a shim. */
	for (int i = 0; i <= 2 * MAX_FRAMES / INNER_TURNS && frame; i++)
		frame = put_frames(scratch, frame);
	scratch->stack.head.cut |= frame || scratch->failed;
	if (cause >= STACK_SITE && scratch->failed) { /* a sample met a frame being set up */
		scratch->claimed = 0;
		return 0;
	}
	scratch_send(scratch,
		     sizeof(struct rec_stack) + scratch->used * sizeof(struct python_frame),
		     REC_STACK);
	return 0;
}

/*
 * A label is ended by its __exit__(self, exception_type, ...), which is at most a few frames out. A
 * loader that has run out leaves its label by StopIteration.
 */
__noinline __u32 fetch_outcome(struct thread_state *thread)
{
	const struct python_layout *layout = &settings.python;
	__u64 frame = thread && layout->thread_list && settings.stop_iteration
			      ? innermost_frame(thread)
			      : 0;

	if (!frame)
		return FETCH_UNKNOWN;
	for (int i = 0; i < EXIT_FRAMES && frame; i++) {
		__u64 second_local = UNTAGGED(peek(frame + layout->frame_locals + 8));

		if (second_local == settings.stop_iteration)
			return FETCH_EXHAUSTED;
		frame = i + 1 < EXIT_FRAMES ? peek(frame + layout->frame_previous) : 0;
	}
	return FETCH_BATCH;
}

/* struct bpf_perf_event_data, whose header suits only the architecture that compiles it. */
struct perf_event_context {
	struct registers regs;
	__u64 sample_period;
};

/* Inside an operator the stack is known already. */
SEC("?perf_event")
int on_sample(const struct perf_event_context *event)
{
	struct thread_state *thread = this_thread();

	if (event->sample_period == SPOT_PERIOD_NS) {
		send_stack(thread, STACK_SPOT);
		check_collector();
	} else if (thread && !thread->leading && !is_in_operator(thread)) {
		send_stack(thread,
			   event->sample_period == SWITCH_PERIOD ? STACK_ASLEEP : STACK_SAMPLE);
	}
	return 0;
}
