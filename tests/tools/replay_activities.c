/*
 * replay_activities LIBCUPTI ACTIVITIES TRACE: takes a buffer of activity records the whole way
 * from the agent to a trace, with that CUPTI walking it, and prints the table.
 *
 * The file is mapped at ADDRESS, so it can hold pointers. It begins with four numbers: the window
 * on CUPTI's clock, the bytes of records that follow, and the rank. Each line of stdin is a span of
 * the host: "s" (step), "l" (label) or "o" (operator), thread, beginning, end and name.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "agent/activities.h"
#include "agent/gpu_ring.h"
#include "base/clock.h"
#include "base/io.h"
#include "capture/gpu/reader.h"
#include "output/formats.h"

#define ADDRESS ((void *)0x200000000000)
#define BEGIN_NS NS_PER_S

struct activities {
	uint64_t begin, end, size, rank;
	uint8_t records[];
};

static void read_spans(struct recording *recording, struct spool *spool)
{
	char line[4096];

	while (fgets(line, sizeof(line), stdin)) {
		char *rest = line + 1;
		uint32_t tid = (uint32_t)strtoul(rest, &rest, 10);
		uint64_t begin_ns = strtoull(rest, &rest, 10) - (uint64_t)recording->wall_offset_ns;
		uint64_t end_ns = strtoull(rest, &rest, 10) - (uint64_t)recording->wall_offset_ns;
		struct spool_span span = {.header = {.tid = tid, .time_ns = end_ns},
					  .begin_ns = begin_ns,
					  .name_length = (uint16_t)strcspn(++rest, "\n"),
					  .flags = line[0] == 'o' ? SPOOL_SPAN_OPERATOR : 0};

		if (line[0] != 's') {
			spool_append_span(spool, span, rest, NULL, 0);
			continue;
		}
		recording->loop_tid = tid;
		vec_push(&recording->steps,
			 (struct step){strtoull(rest, NULL, 10), begin_ns, end_ns, .whole = true});
	}
	spool_flush(spool);
	recording->spool = spool->fd;
	recording->spool_end = spool->stored;
}

static void forward(struct activities *file, struct agent_memory *memory)
{
	uint64_t end_ns = BEGIN_NS + file->end - file->begin;

	gpu_ring_open(memory);
	gpu_ring_write_tick((struct gpu_tick){.cupti_time = file->begin, .time_ns = BEGIN_NS});
	activities_forward(file->records, file->size);
	gpu_ring_write_tick((struct gpu_tick){.cupti_time = file->end, .time_ns = end_ns});
}

int main(int argc, char **argv)
{
	static struct agent_memory memory;
	static struct spool spool;
	static struct process self;
	static struct gpu_reader reader = {.process = &self};
	static struct recording recording = {
		.pid = 100, .step_rule = "replayed", .from_agent = true};
	static const struct names NO_NAMES;
	cleanup_fd int fd = argc == 4 ? open(argv[2], O_RDONLY) : -1, scratch = io_open_scratch();
	struct activities *file =
		mmap(ADDRESS, (size_t)lseek(fd, 0, SEEK_END), PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_FIXED_NOREPLACE, fd, 0);

	if (file != ADDRESS || !dlopen(argv[1], RTLD_NOW) || !cupti_find() ||
	    process_open(&self, getpid()) || spool_open(&spool) ||
	    gpu_reader_begin(&reader, &memory))
		return 2;
	recording.operators = &NO_NAMES;
	recording.rank = (long)file->rank;
	recording.begin.time_ns = BEGIN_NS;
	recording.end.time_ns = BEGIN_NS + file->end - file->begin;
	recording.wall_offset_ns = (int64_t)(file->begin - BEGIN_NS);
	reader.catalog.version = cupti.version;
	read_spans(&recording, &spool);
	forward(file, &memory);
	gpu_reader_read(&reader);
	gpu_reader_hand_over(&reader, &recording);

	struct render_options options = {
		.files[FORMAT_CHROME] = {.path = argv[3],
					 .fd = creat(argv[3], 0644),
					 .is_json = true},
		.host_name = "replay",
		.table = {.sort_by = SORT_DEFAULT,
			  .row_limit = -1,
			  .max_name_width = 55,
			  .time_unit = UNIT_US},
	};

	cleanup(rendered_free) struct rendered rendered = {0};
	cleanup_free char *text = NULL;

	if (render_recording(&recording, &options, (int[RENDER_SCRATCH_FILES]){scratch}, &rendered,
			     &text) ||
	    rendered.failed_formats)
		return 1;
	fputs(text, stdout);
	return 0;
}
