#include "target/snapshot.h"

#include <errno.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/map.h"
#include "base/names.h"
#include "target/counters.h"
#include "target/gloo.h"
#include "target/site_finder.h"

#define MAX_PYTHON_THREADS 4096
#define MAX_STATUS_BYTES 4096

/* Real stacks take milliseconds. Corrupt ones could take hours. */
#define READING_NS (5 * NS_PER_S)

/* For each thread's stack to hold still. */
#define STEADYING_NS (5 * NS_PER_MS)

/* Where a struct pthread has its thread's id: in glibc on x86-64 and arm64, and in musl. */
static const uint16_t THREAD_ID_OFFSETS[] = {720, 208, 48, 32};

/* The functions that wait for the other ranks, beside those of torch.distributed itself. */
static const struct {
	const char *file, *function, *collective;
} WAITERS[] = {
	{"/nn/parallel/distributed.py", "_distributed_broadcast_coalesced",
	 "DistributedDataParallel's broadcast of buffers"},
	{"/nn/parallel/distributed.py", "_pre_forward",
	 "DistributedDataParallel's rebuilding of its buckets"},
	{"/distributed/utils.py", "_sync_params_and_buffers",
	 "DistributedDataParallel's broadcast of parameters"},
	{"/distributed/utils.py", "_verify_param_shape_across_processes",
	 "DistributedDataParallel's check of shapes"},
	{"/torch/autograd/graph.py", "_engine_run_backward",
	 "backward, for the gradients' all_reduce"},
	{"/torch/autograd/__init__.py", "backward", "backward, for the gradients' all_reduce"},
};

void snapshot_deinit(struct snapshot *snapshot)
{
	vec_for_each (thread, &snapshot->threads)
		messages_free(&thread->frames);
	vec_free(&snapshot->threads);
	free(snapshot->collective);
	free(snapshot->counters);
	free(snapshot->place);
}

static bool read_library(struct process *process, const char *name, enum site_query_kind kind,
			 struct library *library, struct sites *sites)
{
	struct child finder;

	return !process_open_library(process, name, library) &&
	       !site_finder_start(&finder, library, (struct site_query){.kind = kind}) &&
	       !site_finder_finish(&finder, true, sites);
}

/* Threads come in the order of their making, so the first group is the default one. */
static int64_t count_collectives(const struct snapshot *snapshot, struct process *process)
{
	cleanup(library_close) struct library library = {.fd = -1};
	cleanup(sites_free) struct sites sites = {0};
	struct gloo_layout layout = {0};
	int64_t count = -1;

	if (read_library(process, LIBTORCH, QUERY_BINDINGS, &library, &sites))
		layout = gloo_find_layout(process, &library, &sites);
	for (size_t i = 0; i < snapshot->threads.count && count < 0; i++)
		count = gloo_count_at(process, layout, snapshot->threads.items[i].futex);
	return count;
}

static char *read_thread_file(const struct process *process, uint32_t tid, const char *name)
{
	cleanup_free char *path = xasprintf("task/%" PRIu32 "/%s", tid, name);
	char *text = NULL;

	return io_read_file(process->dir, path, MAX_STATUS_BYTES, &text, NULL) ? xstrdup("") : text;
}

static void read_state(struct thread_snapshot *thread, const struct process *process,
		       const struct python *python)
{
	cleanup_free char *call = read_thread_file(process, thread->thread.tid, "syscall");
	char *rest;
	struct state_details block = {.syscall = (int16_t)strtol(call, &rest, 10)};

	thread->state = (char)(process_thread_state(process, thread->thread.tid) ?: '?');
	block.argument = strtoull(rest, NULL, 16);
	block.flags = thread->state == 'D' ? STATE_UNINTERRUPTIBLE : 0;
	thread->wait = rest == call ? WAIT_UNKNOWN : wait_kind_of(&block, python);
	thread->futex = thread->wait == WAIT_LOCK ? block.argument : 0;
}

static struct thread_snapshot *thread_of(struct snapshot *snapshot, const struct python *python,
					 const struct map *by_inner_id, uint64_t pthread)
{
	for (size_t i = 0; i < ARRAY_SIZE(THREAD_ID_OFFSETS); i++) {
		uint32_t id = (uint32_t)python_peek(python, pthread + THREAD_ID_OFFSETS[i]);
		const uint64_t *index = id ? map_find(by_inner_id, id) : NULL;

		if (index)
			return &snapshot->threads.items[*index];
	}
	return NULL;
}

/* A backward pass that computes is in no collective; one that waits for a lock is. */
static char *collective_in(const struct python_code *innermost,
			   const struct thread_snapshot *thread)
{
	if (ends_with(innermost->file, "/distributed/distributed_c10d.py") ||
	    ends_with(innermost->file, "/distributed/rendezvous.py"))
		return xstrdup(innermost->name);
	for (size_t i = 0; thread->wait == WAIT_LOCK && i < ARRAY_SIZE(WAITERS); i++) {
		if (ends_with(innermost->file, WAITERS[i].file) &&
		    python_name_matches(innermost->name, WAITERS[i].function))
			return xstrdup(WAITERS[i].collective);
	}
	return NULL;
}

static void add_frames(struct snapshot *snapshot, struct thread_snapshot *thread,
		       const struct python *python, const struct running_thread *running,
		       FILE *counters, uint64_t deadline_ns)
{
	bool is_main = thread->thread.tid == (uint32_t)python->process->pid, is_late = false;

	vec_for_each (frame, &running->frames) {
		cleanup(python_code_free) struct python_code code = {0};

		is_late = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) > deadline_ns;
		if (is_late)
			break;
		if (python_read_code(python, &frame->frame, &code)) {
			vec_push(&thread->frames, xstrdup("(unreadable frame)"));
			continue;
		}

		int line = python_line(python, &code, frame->frame.position);

		vec_push(&thread->frames, xasprintf("%s(%d): %s", code.file, line, code.name));
		if (frame == running->frames.items && !snapshot->collective)
			snapshot->collective = collective_in(&code, thread);
		if (is_main && !snapshot->place && !python_is_library(code.file))
			snapshot->place =
				xasprintf("%s:%d %s", basename(code.file), line, code.name);
		if (is_main && !strstr(code.file, "/torch/"))
			counters_write(counters, python, frame, strcmp(code.name, "<module>") == 0);
	}
	messages_add_if(&thread->frames, is_late || running->is_cut, "(outer frames cut)");
}

static bool have_same_calls(const struct running_thread *a, const struct running_thread *b)
{
	bool same = a->frames.count == b->frames.count;

	for (size_t i = 0; same && i < a->frames.count; i++)
		same = a->frames.items[i].frame.code == b->frames.items[i].frame.code;
	return same;
}

/* As python_next_thread(). Calls that come and go tear a reading, so two must agree. */
static bool next_steady_thread(const struct python *python, uint64_t *state,
			       struct running_thread *ret, bool *is_steady)
{
	uint64_t before = *state, until_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) + STEADYING_NS;
	bool found = python_next_thread(python, state, ret);

	*is_steady = false;
	while (found && !*is_steady && clock_read_ns(CLOCK_THREAD_CPUTIME_ID) < until_ns) {
		struct running_thread earlier = *ret;

		*state = before;
		found = python_next_thread(python, state, ret);
		*is_steady = have_same_calls(&earlier, ret);
		vec_free(&earlier.frames);
	}
	return found;
}

static void add_stacks(struct snapshot *snapshot, const struct python *python, FILE *counters)
{
	cleanup(map_free) struct map by_inner_id = {0};
	struct running_thread running;
	bool is_steady;
	uint64_t state = 0, deadline_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) + READING_NS;

	for (size_t i = 0; i < snapshot->threads.count; i++) {
		uint32_t id = process_inner_thread_id(python->process,
						      snapshot->threads.items[i].thread.tid);

		if (id)
			*map_at(&by_inner_id, id) = i;
	}
	for (int count = 0;
	     count < MAX_PYTHON_THREADS && clock_read_ns(CLOCK_THREAD_CPUTIME_ID) < deadline_ns &&
	     next_steady_thread(python, &state, &running, &is_steady);
	     count++) {
		struct thread_snapshot *thread =
			thread_of(snapshot, python, &by_inner_id, running.pthread);

		if (thread && !thread->frames.count) {
			read_state(thread, python->process, python); /* it may have moved on */
			add_frames(snapshot, thread, python, &running, counters, deadline_ns);
			messages_add_if(&thread->frames, !is_steady,
					"(the stack kept changing, so these frames may be of "
					"different moments)");
		}
		vec_free(&running.frames);
	}
}

/* A framework hands a counter down through several frames. Takes over the text. */
static char *without_repeats(char *counters)
{
	cleanup_free char *all = counters;
	cleanup(names_free) struct names seen = {0};
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);

	for (char *rest = all + (*all == ','), *each; *all && (each = strsep(&rest, ","));) {
		size_t before = seen.list.count;

		if (names_add(&seen, each, strlen(each)) == before)
			fprintf(out, ",%s", each);
	}
	return text_buffer_close(&buffer);
}

int snapshot_take(struct snapshot *snapshot, struct process *process)
{
	cleanup(mappings_free) struct mappings mappings;
	struct python python = {0};
	struct text_buffer counters;
	thread_names threads = {0};

	*snapshot = (struct snapshot){0};
	if (process->memory < 0)
		process->memory = process_open_memory(process);
	snapshot->has_python =
		!mappings_read(process, &mappings) && !python_find(&python, process, &mappings);
	process_list_threads(process, &threads);
	vec_for_each (thread, &threads) {
		vec_push(&snapshot->threads, (struct thread_snapshot){.thread = *thread});
		read_state(vec_last(&snapshot->threads), process, &python);
	}
	vec_free(&threads);
	snapshot->collectives = count_collectives(snapshot, process);
	text_buffer_open(&counters);
	if (snapshot->has_python)
		add_stacks(snapshot, &python, counters.stream);
	snapshot->counters = without_repeats(text_buffer_close(&counters));
	return process_has_ended(process) ? process_report(process->pid, -ESRCH) : 0;
}
