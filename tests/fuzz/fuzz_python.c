/* A process's memory, from address 0, which seeds.py lays out as CPython's. */
#include "capture/stack_reader.h"
#include "fuzz.h"
#include "target/counters.h"
#include "target/process_group.h"

#define VERSION_AT 8
#define CODE_TYPE_AT 16
#define RUNTIME_AT 64
#define MOST_THREADS 4

static void read_as_dump(const struct python *python, const struct running_frame *frame)
{
	cleanup(python_code_free) struct python_code code = {0};
	cleanup_file FILE *out = fopen("/dev/null", "we");

	if (python_read_code(python, &frame->frame, &code))
		return;
	python_line(python, &code, frame->frame.position);
	counters_write(out, python, frame, false);
	counters_write(out, python, frame, true);
}

static void read_as_capture(const struct python *python, const struct running_thread *thread)
{
	cleanup(stack_reader_deinit) struct stack_reader reader = {
		.python = *python, .classes.process = python->process};
	struct {
		struct rec_stack head;
		struct python_frame frames[MAX_FRAMES];
	} record = {.head.cause = STACK_MARKER};
	size_t depth = min_u64(thread->frames.count, MAX_FRAMES);
	bool failed = false;

	for (size_t i = 0; i < depth; i++) {
		record.frames[i] = thread->frames.items[i].frame;
		record.frames[i].self_type = thread->pthread;
	}
	record.head.header.size = (uint16_t)(sizeof(record.head) + depth * sizeof(*record.frames));
	stack_reader_read(&reader, &record.head, &failed);
}

FUZZ()
{
	cleanup_fd int memory = file_of(data, size);
	struct process process = {.memory = memory};
	struct python_symbols symbols = {.runtime.address = RUNTIME_AT,
					 .code_type = CODE_TYPE_AT,
					 .minor = size > VERSION_AT + 2 ? data[VERSION_AT + 2] : 0};
	struct process_group group;
	struct python python;
	struct running_thread thread;
	uint64_t state = 0;

	if (python_init(&python, &process, &symbols))
		return 0;
	process_group_read(&python, &group);
	free(group.init_method);
	python_collecting_flag(&python);
	python_first_instruction(&python, python_find_running(&python, "a.step").code);
	for (int i = 0; i < MOST_THREADS && python_next_thread(&python, &state, &thread); i++) {
		vec_for_each (frame, &thread.frames)
			read_as_dump(&python, frame);
		read_as_capture(&python, &thread);
		vec_free(&thread.frames);
	}
	return 0;
}
