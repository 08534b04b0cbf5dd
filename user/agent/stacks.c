/*
 * A bad pointer is only a failed read to BPF, but here it would end the trainer. So this reads only
 * what sys._getframe() could: the calling thread's own frames, which stand still while it is in an
 * operator, and what they hold a reference to. It waits until BPF has read a module through the
 * same layout, and has the kernel try each page first. Other threads are left to BPF, as an exiting
 * interpreter frees their state while they run.
 */
#include "agent/stacks.h"

#include <dlfcn.h>
#include <string.h>

#include "agent/pages.h"

/* The kernel maps nothing else so near below the first thread's stack. */
#define MAIN_STACK_BYTES (64UL << 20)

/* It clears a frame's references before it unlinks the frame. */
#define PYTHON_3_11_0 0x030b00

static const char *(*own_thread_state)(void);
static uintptr_t main_stack_end;

/* The main thread's alone. */
static struct {
	struct known_pages known;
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

/* Whether so many bytes, a page at most, may be read. Nothing may be once anything has failed. */
static ALWAYS_INLINE bool reaches(uint64_t address, size_t bytes)
{
	uint64_t first = address / SMALLEST_PAGE, last = (address + bytes - 1) / SMALLEST_PAGE;

	pages.has_failed = pages.has_failed || !pages_is_readable(&pages.known, first) ||
			   (last != first && !pages_is_readable(&pages.known, last));
	return !pages.has_failed;
}

static ALWAYS_INLINE uint64_t load(uint64_t address, size_t bytes)
{
	uint64_t value = 0;

	memcpy(&value, (const void *)address, bytes);
	return value;
}

static uint64_t peek(uint64_t address)
{
	return reaches(address, 8) ? load(address, 8) : 0;
}

/* Of a frame that is within reach. */
static struct python_frame read_frame(uint64_t frame, uint64_t module_call)
{
	const struct python_layout *layout = &session->python;
	uint64_t code = UNTAGGED(load(frame + layout->frame_code, 8));
	uint64_t self = code == module_call ? UNTAGGED(peek(frame + layout->frame_locals)) : 0;

	if (!reaches(code + CODE_START, CODE_BYTES))
		return (struct python_frame){0};
	return (struct python_frame){
		.code = code,
		.position = (uint32_t)load(frame + layout->frame_position, 4) -
			    (layout->frame_owner ? (uint32_t)code : 0),
		.check = code_check(load(code + layout->code_name, 8),
				    load(code + layout->code_file, 8),
				    (uint32_t)load(code + layout->code_first_line, 4)),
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
	for (int i = 0; i <= 2 * MAX_FRAMES && frame && reaches(frame, layout->frame_bytes); i++) {
		if (!layout->frame_owner ||
		    load(frame + layout->frame_owner, 1) < FIRST_SHIM_OWNER) {
			if (count == room || count == MAX_FRAMES)
				break;
			frames[count++] = read_frame(frame, module_call);
		}
		frame = load(frame + layout->frame_previous, 8);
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
		pages_forget(&pages.known);
	pages.session = session_id();
	pages.has_failed = false;

	uint64_t frame = innermost_frame();

	if (!frame || !writer_reserve(writer, sizeof(struct agent_record)))
		return frame;

	struct agent_record record = read_frames(writer, frame, module_call);

	if (record.flags && !pages.has_failed &&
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
