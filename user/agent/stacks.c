/*
 * A bad pointer is only a failed read to BPF, but here it would end the trainer. So this reads only
 * what sys._getframe() could: the calling thread's own frames, which stand still while it is in an
 * operator, and what they hold a reference to. It waits until BPF has read a module through the
 * same layout. Other threads are left to BPF, as an exiting interpreter frees their state while
 * they run.
 */
#include "agent/stacks.h"

#include <dlfcn.h>
#include <string.h>

/* The kernel maps nothing else so near below the first thread's stack. */
#define MAIN_STACK_BYTES (64UL << 20)

/* It clears a frame's references before it unlinks the frame. */
#define PYTHON_3_11_0 0x030b00

static const char *(*own_thread_state)(void);
static uintptr_t main_stack_end;

void stacks_prepare(void)
{
	const unsigned long *version = dlsym(RTLD_DEFAULT, "Py_Version");
	const uintptr_t *stack_end = dlsym(RTLD_DEFAULT, "__libc_stack_end");

	if (!stack_end || (version && *version >> 8 == PYTHON_3_11_0))
		return;
	main_stack_end = *stack_end;
	own_thread_state = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
}

static uint64_t word_at(uint64_t address)
{
	uint64_t word;

	memcpy(&word, (const void *)address, sizeof(word));
	return word;
}

static uint32_t half_at(uint64_t address)
{
	return *(const uint32_t *)address;
}

static struct python_frame read_frame(uint64_t frame, uint64_t module_call)
{
	const struct python_layout *layout = &session->python;
	uint64_t code = UNTAGGED(word_at(frame + layout->frame_code));
	uint64_t self = code == module_call ? UNTAGGED(word_at(frame + layout->frame_locals)) : 0;

	return (struct python_frame){
		.code = code,
		.position = half_at(frame + layout->frame_position) -
			    (layout->frame_owner ? (uint32_t)code : 0),
		.check = code_check(word_at(code + layout->code_name),
				    word_at(code + layout->code_file),
				    half_at(code + layout->code_first_line)),
		.self = self,
		.self_type = self ? word_at(self + OBJECT_TYPE) : 0,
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
		    *(const uint8_t *)(frame + layout->frame_owner) < FIRST_SHIM_OWNER) {
			if (count == room || count == MAX_FRAMES)
				break;
			frames[count++] = read_frame(frame, module_call);
		}
		frame = word_at(frame + layout->frame_previous);
	}
	record.size += count * sizeof(*frames);
	record.flags = frame ? AGENT_STACK_CUT : 0;
	return record;
}

static uint64_t innermost_frame(void)
{
	const struct python_layout *layout = &session->python;
	uint64_t state = (uintptr_t)own_thread_state();
	uint64_t frame = state ? word_at(state + layout->thread_frame) : 0;

	return frame && layout->has_cframe ? word_at(frame + layout->cframe_frame) : frame;
}

bool stacks_write(struct writer *writer, enum stack_cause cause)
{
	uint64_t module_call = __atomic_load_n(&session->memory->control.request.python.module_call,
					       __ATOMIC_RELAXED);

	if (!module_call || !own_thread_state || !session->python.frame_bytes ||
	    main_stack_end - (uintptr_t)__builtin_frame_address(0) > MAIN_STACK_BYTES)
		return false;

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
	writer_commit(writer, record);
	return true;
}
