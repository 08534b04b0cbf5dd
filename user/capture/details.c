#include "capture/details.h"

#include <errno.h>

#include "base/clock.h"
#include "base/log.h"
#include "target/tensors.h"

#define NEEDS_PYTHON                                                                               \
	"stacks and modules, Python lines, phases, garbage collection and DataLoader workers: "
#define MISSED_COLLECTION                                                                          \
	"some garbage collection: it began before the window, or ran outside the function that "   \
	"profbpf probes, as gc.callbacks do before Python 3.13"

void details_deinit(struct details *details)
{
	sampler_close(&details->sampler);
	stack_reader_deinit(&details->stacks);
	messages_free(&details->limits);
}

static void give_up(struct details *details, const struct probes *probes, const char *what)
{
	log_warning("pid %d: not measured: %s", probes->process->pid, what);
	vec_push(&details->limits, xstrdup(what));
}

static int prepare_shapes(struct probes *probes)
{
	return tensors_find_layout(probes->process, &probes->libraries[LIBRARY_C10],
				   &probes->found[QUERY_ALLOCATOR], &probes->found[QUERY_OPERATORS],
				   &programs_settings(probes->programs)->tensors);
}

/* Every capture needs it, for the lines of its findings if for nothing else. */
static void prepare_python(struct details *details, struct probes *probes)
{
	struct content *content = &details->content;
	struct python *python = &details->stacks.python;
	struct probe_settings *settings = programs_settings(probes->programs);
	int error = probes->python_error;

	*python = probes->python;

	details->stacks.classes.process = probes->process; /* an agent's ring may hold anything */
	if (error) {
		give_up(details, probes,
			error == -ENOENT ? NEEDS_PYTHON "the process runs no CPython"
					 : NEEDS_PYTHON
				"this Python's layout is unknown; "
				"CPython 3.9 to 3.14, with the GIL, is supported");
		content->with_stack = content->with_modules = content->with_hooks = false;
		return;
	}
	details->has_python = true;
	settings->python = python->layout;
	settings->stop_iteration = python->stop_iteration;
	settings->with_stacks = content_needs_python(content);
	if (sampler_open(&details->sampler, probes->process,
			 programs_fd(probes->programs, PROGRAM_SAMPLES), settings->with_stacks))
		give_up(details, probes,
			"Python time between operators: the kernel refused to sample the threads");
	if (!probes->sets[GROUP_COLLECTOR])
		vec_push(&details->limits,
			 xstrdup("garbage collection: this CPython's collector was not found"));
	else
		settings->collecting = python_collecting_flag(python);
}

bool details_prepare(struct details *details, struct probes *probes, bool may_wait)
{
	struct content *content = &details->content;

	if (details->prepared)
		return true;

	int error = content_needs_tensors(content) ? prepare_shapes(probes) : 0;

	if (error == -EAGAIN && may_wait)
		return false;
	if (error) {
		give_up(details, probes, "shapes and FLOPs: this torch's tensor layout is unknown");
		content->record_shapes = content->with_flops = false;
	}
	if (content->profile_memory && !probes->sets[GROUP_MEMORY]) {
		give_up(details, probes, "memory: this torch's allocator is unknown");
		content->profile_memory = false;
	}
	prepare_python(details, probes);
	programs_follow_process(probes->programs, probes->process);
	programs_settings(probes->programs)->function_type =
		sites_landmark(&probes->found[QUERY_BINDINGS], &probes->libraries[LIBRARY_BINDINGS],
			       LANDMARK_FUNCTION_TYPE);
	details->prepared = true;
	return true;
}

void details_close_window(const struct details *details, const struct probes *probes,
			  struct recording *recording)
{
	uint64_t flag = programs_settings(probes->programs)->collecting;
	bool is_collecting = flag && (uint32_t)python_peek(&details->stacks.python, flag);
	struct probe_counters counters = programs_counters(probes->programs);
	uint64_t begin_ns = recording->begin.time_ns;

	if (probe_set_has_failed(probes->sets[GROUP_COLLECTOR]))
		vec_push(&recording->not_measured,
			 xstrdup("garbage collection: CPython's file could not be probed"));
	else if (counters.collection_missed_ns > begin_ns ||
		 (is_collecting && counters.collector_hit_ns < begin_ns))
		vec_push(&recording->not_measured, xstrdup(MISSED_COLLECTION));
}

struct probe_state details_poll(struct details *details, struct probes *probes,
				const struct probe_state *operators)
{
	struct probe_settings *settings = programs_settings(probes->programs);
	struct probe_state state = probes_window_state(probes, operators);
	bool recording = state.complete_since_ns != NEVER;

	settings->python.module_call = details->stacks.module_call;
	if (recording != settings->recording) {
		settings->generation += recording;
		settings->recording = recording;
		sampler_run(&details->sampler, recording);
		if (programs_follow_scheduler(probes->programs, recording) &&
		    !details->lacks_states) {
			give_up(details, probes,
				"thread states: the kernel refused the scheduler's tracepoints");
			details->lacks_states = true;
		}
		details->recording_since_ns = clock_now_ns();
	}
	state.complete_since_ns = max_u64(state.complete_since_ns, details->recording_since_ns);
	return state;
}
