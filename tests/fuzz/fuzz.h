/* What the libFuzzer targets share. Each is one fuzz_*.c, and gets its seeds from seeds.py. */
#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include "base/io.h"
#include "base/util.h"
#include "output/formats.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define FUZZ() int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)

#define REQUIRE(condition) ((condition) ? (void)0 : abort())

static inline int file_of(const uint8_t *data, size_t size)
{
	int fd = memfd_create("input", MFD_CLOEXEC);

	REQUIRE(fd >= 0 && !io_write_at(fd, data, size, 0));
	return fd;
}

static inline int empty_file(void)
{
	return file_of(NULL, 0);
}

/* A window of one step, from 1 to 10,000 ns, on thread 1. The caller completes it. */
static inline struct recording *recording_of_one_step(void)
{
	static const struct names NO_NAMES;
	static const struct stack_table NO_STACKS;
	struct recording *recording = xcalloc(1, sizeof(*recording));

	*recording = (struct recording){.window = 1,
					.begin.time_ns = 1,
					.end.time_ns = 10000,
					.counted_steps = 1,
					.content = {.record_shapes = true, .with_flops = true},
					.operators = &NO_NAMES,
					.classes = &NO_NAMES,
					.stacks = &NO_STACKS,
					.loop_tid = 1,
					.step_rule = xstrdup("")};
	vec_push(&recording->steps, (struct step){0, 1, 10000, .whole = true});
	return recording;
}

/* As a trace, with its tables and findings. */
static inline void render_to_nowhere(const struct recording *recording)
{
	cleanup_fd int trace = empty_file();
	cleanup(rendered_free) struct rendered rendered = {0};
	cleanup_free char *text = NULL;
	struct render_options options = {
		.files[FORMAT_CHROME] = {.path = "trace", .fd = trace, .is_json = true},
		.host_name = "",
		.table = {.sort_by = SORT_DEFAULT, .row_limit = -1}};
	int scratch[RENDER_SCRATCH_FILES];

	for (size_t i = 0; i < ARRAY_SIZE(scratch); i++)
		scratch[i] = empty_file();
	render_recording(recording, &options, scratch, &rendered, &text);
	for (size_t i = 0; i < ARRAY_SIZE(scratch); i++)
		close(scratch[i]);
}
