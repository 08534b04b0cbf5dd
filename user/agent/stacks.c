/*
 * A bad pointer is only a failed read to BPF, but here it would end the trainer. So this reads only
 * what sys._getframe() could: the calling thread's own frames, which stand still while it is in an
 * operator, and what they hold a reference to. It waits until BPF has read a module through the
 * same layout, and has the kernel try each page first. Other threads are left to BPF, as an exiting
 * interpreter frees their state while they run.
 */
#include "agent/stacks.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define TRIED_PAGES 1021
#define UNLIKELY_WORD 0x9e3779b9

/* The kernel maps nothing else so near below the first thread's stack. */
#define MAIN_STACK_BYTES (64UL << 20)

/* It clears a frame's references before it unlinks the frame. */
#define PYTHON_3_11_0 0x030b00

static const char *(*own_thread_state)(void);
static uintptr_t main_stack_end;

/* The main thread's alone. */
static struct {
	uint64_t readable[TRIED_PAGES];
	uint32_t session;
	bool has_failed; /* in this stack */
} pages;

void stacks_prepare(void)
{
	const unsigned long *version = dlsym(RTLD_DEFAULT, "Py_Version");
	const uintptr_t *stack_end = dlsym(RTLD_DEFAULT, "__libc_stack_end");

	if (!stack_end || (version && *version >> 8 == PYTHON_3_11_0))
		return;
	main_stack_end = *stack_end;
	own_thread_state = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
}

/* A futex wait reads its word, and is a call that every seccomp filter allows. */
static bool is_readable(uint64_t page)
{
	int saved_errno = errno;
	bool was_read = syscall(SYS_futex, page * SMALLEST_PAGE, FUTEX_WAIT_PRIVATE, UNLIKELY_WORD,
				&(struct timespec){0}) &&
			errno == EAGAIN;

	errno = saved_errno;
	return was_read;
}

/* What lies at `address`, up to the end of its word; 0 once anything has failed. */
static uint64_t peek(uint64_t address)
{
	uint64_t page = address / SMALLEST_PAGE, *tried = &pages.readable[page % TRIED_PAGES];

	pages.has_failed = pages.has_failed || !page || (*tried != page && !is_readable(page));
	if (pages.has_failed)
		return 0;
	*tried = page;
	return *(const uint64_t *)(address & ~7UL) >> address % 8 * 8;
}

static struct python_frame read_frame(uint64_t frame, uint64_t module_call)
{
	const struct python_layout *layout = &session->python;
	uint64_t code = UNTAGGED(peek(frame + layout->frame_code));
	uint64_t self = code == module_call ? UNTAGGED(peek(frame + layout->frame_locals)) : 0;

	return (struct python_frame){
		.code = code,
		.position = (uint32_t)peek(frame + layout->frame_position) -
			    (layout->frame_owner ? (uint32_t)code : 0),
		.check = code_check(peek(code + layout->code_name), peek(code + layout->code_file),
				    (uint32_t)peek(code + layout->code_first_line)),
		.self = self,
		.self_type = self ? peek(self + OBJECT_TYPE) : 0,
	};
}

/* As many as the chunk has room for. */
static struct agent_record read_frames(const struct writer *writer, uint64_t frame,
				       uint64_t module_call)
{
	const struct python_layout *layout = &session->python;
	struct agent_record record = {.size = sizeof(record), .kind = AGENT_STACK};
	struct python_frame *frames =
		(void *)(writer->chunk->bytes + writer->used + sizeof(record));
	size_t room = (writer_room(writer) - sizeof(record)) / sizeof(*frames), count = 0;

	/* Every other frame may be a shim. */
	for (int i = 0; i <= 2 * MAX_FRAMES && frame; i++) {
		if (!layout->frame_owner ||
		    (uint8_t)peek(frame + layout->frame_owner) < FIRST_SHIM_OWNER) {
			if (count == room || count == MAX_FRAMES)
				break;
			frames[count++] = read_frame(frame, module_call);
		}
		frame = peek(frame + layout->frame_previous);
	}
	record.size += count * sizeof(*frames);
	record.flags = frame ? AGENT_STACK_CUT : 0;
	return record;
}

static uint64_t innermost_frame(void)
{
	const struct python_layout *layout = &session->python;
	uint64_t state = (uintptr_t)own_thread_state();
	uint64_t frame = state ? peek(state + layout->thread_frame) : 0;

	return frame && layout->has_cframe ? peek(frame + layout->cframe_frame) : frame;
}

bool stacks_write(struct writer *writer, enum stack_cause cause)
{
	uint64_t module_call = __atomic_load_n(&session->memory->control.request.python.module_call,
					       __ATOMIC_RELAXED);

	if (!module_call || !own_thread_state || !session->python.frame_bytes ||
	    main_stack_end - (uintptr_t)__builtin_frame_address(0) > MAIN_STACK_BYTES)
		return false;
	if (pages.session != session_id())
		memset(pages.readable, 0, sizeof(pages.readable));
	pages.session = session_id();
	pages.has_failed = false;

	uint64_t frame = innermost_frame();

	if (!frame || !writer_reserve(writer, sizeof(struct agent_record)))
		return frame;

	struct agent_record record = read_frames(writer, frame, module_call);

	if (record.flags &&
	    writer_room(writer) < sizeof(record) + MAX_FRAMES * sizeof(struct python_frame)) {
		if (!writer_renew(writer))
			return true;
		record = read_frames(writer, frame, module_call);
	}
	record.detail = cause;
	if (!pages.has_failed)
		writer_commit(writer, record);
	return !pages.has_failed;
}
