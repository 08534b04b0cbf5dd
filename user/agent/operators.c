/*
 * The hot path. It keeps no stack of open events: an end carries the same address as its beginning,
 * and profbpf pairs them. Threads keep their state under a pthread key, because a library with
 * thread-local variables would slow every other one's in glibc before 2.39.
 */
#include "agent/operators.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "agent/allocator.h"
#include "agent/inputs.h"
#include "agent/pages.h"
#include "agent/stacks.h"

/* More can only have been made while the callbacks were away. */
#define MAX_NEW_NODES 64

#define SHORT_NAME_BYTES 32

/* Out of line, so that a plain operator runs through little code. */
#define APART __attribute__((noinline))

struct thread {
	struct writer writer;
	const struct exception_globals *exceptions;
	uint64_t makes_no_node; /* a bit for each open aten:: operator, the innermost lowest */
	volatile uint32_t busy; /* how many those are; BPF takes no samples meanwhile */
	uint32_t sequence_session, hooked_session;
	uint64_t next_sequence;
	uint32_t number; /* torch's */
};

enum event_kind {
	EVENT_ATEN,
	EVENT_NODE,  /* the engine's event around a node and its hooks */
	EVENT_OTHER, /* may run Python: a custom operator, the node itself, a compiled region */
	EVENT_RANGE,
	EVENT_UNRECORDED,
	EVENT_KINDS,
};

static pthread_key_t thread_key;
static void (*on_child)(void);
static uint64_t handle;

static void keep(struct observer_context *context)
{
	(void)context;
}

static void (*const KEEP[])(struct observer_context *) = {keep, keep};

/*
 * Which one an event was given tells its end its kind, and whether it began in an unwinding. NULL
 * stands for the first, and saves torch a call.
 */
static const struct observer_context CONTEXTS[2 * EVENT_KINDS] = {
	[0 ... 2 * EVENT_KINDS - 1] = {KEEP}};

static void end_thread(void *state)
{
	struct thread *thread = state;

	seats_leave(&session->seats);
	writer_close(&thread->writer);
	free(thread);
}

static APART struct thread *begin_thread(void)
{
	int saved_errno = errno;
	struct thread *thread = calloc(1, sizeof(*thread));

	if (thread && pthread_setspecific(thread_key, thread)) {
		free(thread);
		thread = NULL;
	}
	if (thread) {
		thread->exceptions = torch.exception_globals();
		seats_take(&session->seats, thread);
	} else {
		__atomic_fetch_add(&session->memory->ring.lost, 1, __ATOMIC_RELAXED);
	}
	errno = saved_errno;
	return thread;
}

static ALWAYS_INLINE struct thread *known_thread(void)
{
	struct thread *thread = seats_find(&session->seats);

	return thread ? thread : pthread_getspecific(thread_key);
}

/* NULL unless there is a session. */
static ALWAYS_INLINE struct thread *recording_thread(void)
{
	if (!session_id()) {
		if (!session->memory)
			on_child();
		return NULL;
	}

	struct thread *thread = known_thread();

	return thread ? thread : begin_thread();
}

static ALWAYS_INLINE void write_bare(struct thread *thread, struct agent_record record)
{
	record.size = sizeof(record);
	if (writer_reserve(&thread->writer, sizeof(record)))
		writer_commit(&thread->writer, record);
}

/*
 * Each new autograd node takes its thread's next sequence number, so those taken since the last
 * event belong to whatever was open. An operator makes its own node first, and the last one counts.
 */
static APART void write_new_nodes(struct thread *thread)
{
	if (!(session->wanted & AGENT_SEQUENCES))
		return;

	uint64_t first = thread->next_sequence, next = torch.next_sequence();

	thread->next_sequence = next;
	if (thread->sequence_session != session_id()) {
		thread->sequence_session = session_id();
		thread->number = (uint32_t)torch.thread_number();
		return;
	}
	while (next != first && next - first <= MAX_NEW_NODES)
		write_bare(thread, (struct agent_record){.kind = AGENT_NODE_MADE,
							 .detail = thread->number,
							 .object = --next});
}

static ALWAYS_INLINE void look_for_nodes(struct thread *thread)
{
	if (!(thread->makes_no_node & 1))
		write_new_nodes(thread);
}

/* Tries the rest of the chunk, and then a fresh one. Returns false if there is none. */
static bool append_inputs(struct writer *writer, const struct record_function *event,
			  struct agent_record *record)
{
	for (;;) {
		size_t room = (writer_room(writer) - record->size) / sizeof(uint64_t);
		size_t words = inputs_encode(
			event, (void *)(writer->chunk->bytes + writer->used + record->size),
			room < MAX_INPUT_WORDS ? room : MAX_INPUT_WORDS);

		if (words != INPUTS_DO_NOT_FIT) {
			record->size += words * sizeof(uint64_t);
			return true;
		}
		if (room >= MAX_INPUT_WORDS) {
			record->flags |= AGENT_INPUTS_CUT;
			return true;
		}
		if (!writer_renew(writer))
			return false;
	}
}

static void write_beginning(struct writer *writer, const struct record_function *event,
			    enum agent_record_kind kind, const char *name)
{
	size_t length = strnlen(name, AGENT_NAME_BYTES + 1);
	struct agent_record record = {
		.kind = kind,
		.flags = (length > AGENT_NAME_BYTES ? AGENT_NAME_CUT : 0) |
			 (record_function_scope(event) == SCOPE_USER ? AGENT_LABEL : 0),
		.detail = length > AGENT_NAME_BYTES ? AGENT_NAME_BYTES : (uint32_t)length,
		.object = (uintptr_t)event,
	};

	record.size = sizeof(record) + AGENT_PADDED(record.detail);
	if (!writer_reserve(writer, record.size) ||
	    ((session->wanted & AGENT_INPUTS) && !append_inputs(writer, event, &record)))
		return;
	length = record.detail;
	/* Where GCC knows a bound it copies by `rep movs`, which takes 20 ns to get going. */
	__asm__("" : "+r"(length));
	memcpy(writer->chunk->bytes + writer->used + sizeof(record), name, length);
	writer_commit(writer, record);
}

/* `prefix` is a literal, so this needs no call. */
static ALWAYS_INLINE bool has_prefix(const char *text, const char *prefix)
{
#pragma GCC unroll 6
	for (size_t i = 0; i < strlen(prefix); i++) {
		if (text[i] != prefix[i])
			return false;
	}
	return true;
}

static enum event_kind kind_of(const struct record_function *event, enum record_scope scope,
			       const char *name)
{
	/* A script function that waits for a future goes on, and ends, on another thread. */
	if (scope == SCOPE_USER || scope == SCOPE_TORCHSCRIPT_FUNCTION)
		return EVENT_RANGE;
	if (has_prefix(name, "aten::"))
		return EVENT_ATEN;
	if (torch.is_async(event))
		return EVENT_RANGE;
	return has_prefix(name, AGENT_NODE_PREFIX) ? EVENT_NODE : EVENT_OTHER;
}

/* For a thread that has just become busy. The hook also tells BPF where `busy` is, so it goes
 * first. */
static void take_stack(struct thread *thread, enum agent_call call)
{
	if (thread->busy != 1 || !(session->wanted & AGENT_STACKS))
		return;
	if (thread->hooked_session != session_id() ||
	    !stacks_write(&thread->writer,
			  call == AGENT_CALL_OPERATOR ? STACK_OPERATOR : STACK_MARKER))
		hook(call, (uintptr_t)&thread->busy);
	thread->hooked_session = session_id();
}

/* The engine's own event is open around a node's, but only the node's has its number. */
static void write_node_runs(struct thread *thread, const struct record_function *event)
{
	if (session->wanted & AGENT_SEQUENCES)
		write_bare(thread,
			   (struct agent_record){
				   .kind = AGENT_NODE_RUNS,
				   .detail = record_function_word(event, torch.forward_thread_word),
				   .object = record_function_word(event, torch.sequence_word),
			   });
}

/* The dispatcher gives a sequence number only to an operator that autograd will see. */
static ALWAYS_INLINE void note_aten(struct thread *thread, const struct record_function *event)
{
	thread->makes_no_node = thread->makes_no_node << 1 |
				(record_function_word(event, torch.sequence_word) == UINT64_MAX);
}

static APART const void *begin_any(struct thread *thread, const struct record_function *event,
				   const char *name)
{
	enum record_scope scope = record_function_scope(event);
	enum event_kind kind = kind_of(event, scope, name);

	if (scope == SCOPE_BACKWARD_FUNCTION)
		write_node_runs(thread, event);
	else
		take_stack(thread, kind == EVENT_NODE || kind == EVENT_RANGE ? AGENT_CALL_EDGE
									     : AGENT_CALL_OPERATOR);
	write_beginning(&thread->writer, event,
			kind == EVENT_RANGE ? AGENT_RANGE_BEGIN : AGENT_ENTER, name);
	if (kind == EVENT_ATEN)
		note_aten(thread, event);
	else
		thread->busy--;
	return &CONTEXTS[2 * kind + (thread->exceptions->uncaught != 0)];
}

/* By words, which may read a little past the end. Returns its length, if that is short. */
static ALWAYS_INLINE size_t copy_short_name(uint8_t *to, const char *name)
{
	const uint64_t ones = UINT64_MAX / 0xff;

	for (size_t at = 0; at < SHORT_NAME_BYTES; at += sizeof(uint64_t)) {
		uint64_t word;

		memcpy(&word, name + at, sizeof(word));
		memcpy(to + at, &word, sizeof(word));

		uint64_t zeros = (word - ones) & ~word & ones << 7;

		if (zeros)
			return at + (size_t)__builtin_ctzll(zeros) / 8;
	}
	return SHORT_NAME_BYTES;
}

/* Nine events in ten: what begin_any() does for a plain operator, without a call. */
static ALWAYS_INLINE bool begin_plain(struct thread *thread, const struct record_function *event,
				      const char *name)
{
	struct agent_record record = {.kind = AGENT_ENTER, .object = (uintptr_t)event};
	struct writer *writer = &thread->writer;

	if ((session->wanted & (AGENT_INPUTS | AGENT_STACKS)) || thread->exceptions->uncaught ||
	    (uintptr_t)name % SMALLEST_PAGE > SMALLEST_PAGE - SHORT_NAME_BYTES ||
	    record_function_scope(event) != SCOPE_FUNCTION || memcmp(name, "aten::", 6) != 0 ||
	    !writer_has_room(writer, sizeof(record) + SHORT_NAME_BYTES))
		return false;
	record.detail = copy_short_name(writer->chunk->bytes + writer->used + sizeof(record), name);
	if (record.detail == SHORT_NAME_BYTES)
		return false;
	record.size = sizeof(record) + AGENT_PADDED(record.detail);
	writer_commit(writer, record);
	note_aten(thread, event);
	return true;
}

static ALWAYS_INLINE const void *begin(const struct record_function *event)
{
	struct thread *thread = recording_thread();

	if (!thread)
		return &CONTEXTS[2UL * EVENT_UNRECORDED];

	const char *name = torch.name(event);

	thread->busy++;
	look_for_nodes(thread);
	return begin_plain(thread, event, name) ? NULL : begin_any(thread, event, name);
}

START_CALLBACK(start, begin);

static ALWAYS_INLINE void write_end(struct thread *thread, const struct record_function *event,
				    size_t which)
{
	bool threw = thread->exceptions->uncaught && which % 2 == 0;

	look_for_nodes(thread);
	write_bare(thread, (struct agent_record){
				   .kind = which / 2 == EVENT_RANGE ? AGENT_RANGE_END : AGENT_EXIT,
				   .flags = threw ? AGENT_THREW : 0,
				   .object = (uintptr_t)event,
			   });
}

/* A stack at an end shows that the Python calls inside have returned, and those around have not. */
static APART void end_other(const struct record_function *event, size_t which)
{
	struct thread *thread = which / 2 == EVENT_UNRECORDED ? NULL : recording_thread();

	if (!thread)
		return;
	thread->busy++;
	if (which / 2 == EVENT_OTHER)
		take_stack(thread, AGENT_CALL_EDGE);
	write_end(thread, event, which);
	if (which / 2 == EVENT_RANGE)
		take_stack(thread, AGENT_CALL_EDGE);
	thread->busy--;
}

static void end(const struct record_function *event, const struct observer_context *context)
{
	size_t which = context ? (size_t)(context - CONTEXTS) : 0;

	if (which / 2 != EVENT_ATEN) {
		end_other(event, which);
		return;
	}

	struct thread *thread = known_thread();

	if (!thread || !thread->busy)
		return;
	if (session_id())
		write_end(thread, event, which);
	thread->busy--;
	thread->makes_no_node >>= 1;
}

void operators_note_block(const void *address, size_t bytes)
{
	struct thread *thread = address ? recording_thread() : NULL;
	struct agent_record record = {.size = sizeof(record) + sizeof(uint64_t),
				      .kind = AGENT_BLOCK,
				      .object = (uintptr_t)address};

	if (!thread || !(session->wanted & AGENT_ALLOCATIONS) ||
	    !writer_reserve(&thread->writer, record.size))
		return;
	memcpy(thread->writer.chunk->bytes + thread->writer.used + sizeof(record), &bytes,
	       sizeof(bytes));
	writer_commit(&thread->writer, record);
}

bool operators_init(void (*in_child)(void))
{
	on_child = in_child;
	return pthread_key_create(&thread_key, end_thread) == 0;
}

void operators_start(bool with_inputs)
{
	handle = torch.add_callback((struct record_callback){
		.start = start,
		.end = end,
		.probability = 1,
		.scopes = RECORDED_SCOPES,
		.needs_inputs = with_inputs,
	});
}

void operators_stop(void)
{
	allocator_unwatch();
	if (handle)
		torch.remove_callback(handle);
	handle = 0;
}
