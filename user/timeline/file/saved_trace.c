#include "timeline/file/saved_trace.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>

#include "base/io.h"
#include "base/log.h"
#include "base/version.h"
#include "timeline/file/event_pairs.h"
#include "timeline/file/loading.h"

#define MAX_MESSAGES 100

static void read_messages(struct json array, messages *list)
{
	struct json rest = json_inside(array, '['), item;

	while (list->count < MAX_MESSAGES && (item = json_take_item(&rest)).length)
		vec_push(list, json_text(item));
}

/* A trace of 0.1.0 has only this sentence to tell of a GPU that it left out. */
static bool has_unseen_gpu(struct json block, const messages *not_measured)
{
	struct json stated = json_get(block, "unseen_gpu");

	vec_for_each (line, not_measured) {
		if (!stated.length && starts_with(*line, "GPU timeline: --activities"))
			return true;
	}
	return stated.length == strlen("true");
}

static void read_own_block(struct loading *loading, struct json block)
{
	struct recording *recording = loading->recording;
	int64_t tenths;

	loading->is_merged = json_get(block, "merged").length;
	loading->has_torch = true;
	recording->is_foreign = false;
	recording->from_agent = json_is(json_get(block, "operator_source"), "agent");
	recording->partial = json_get(block, "partial").length == strlen("true")
				     ? "see the trace's warnings"
				     : NULL;
	recording->loop_tid = (uint32_t)json_integer(json_get(block, "loop_thread"), 0);
	recording->unrecorded_steps = (size_t)json_integer(json_get(block, "unrecorded_steps"), 0);
	loading->timeline->lost_events = (uint64_t)json_integer(json_get(block, "lost_events"), 0);
	loading->timeline->failed_reads =
		(uint64_t)json_integer(json_get(block, "failed_reads"), 0);
	if (json_fixed(json_get(block, "overhead_percent"), 1, &tenths) && tenths > -1000)
		loading->overhead_percent = (double)tenths / 10;
	free(recording->step_rule);
	recording->step_rule = json_text(json_get(block, "step_rule"));
	read_messages(json_get(block, "not_measured"), &recording->not_measured);
	read_messages(json_get(block, "warnings"), &recording->warnings);
	recording->has_unseen_gpu = has_unseen_gpu(block, &recording->not_measured);
	recording->unrecorded_step_ns =
		(uint64_t)json_integer(json_get(block, "unrecorded_step_ns"), 0);
	recording->states_no_overhead = isnan(loading->overhead_percent);
	if (json_integer(json_get(block, "format"), 0) > TRACE_FORMAT_VERSION)
		vec_push(&recording->warnings,
			 xstrdup("a newer profbpf wrote this trace; some of it may be misread"));
}

static void on_member(void *context, struct json key, struct json value)
{
	struct loading *loading = context;
	struct recording *recording = loading->recording;

	if (json_is(key, "profbpf")) {
		read_own_block(loading, value);
	} else if (json_is(key, "distributedInfo")) {
		recording->rank = json_integer(json_get(value, "rank"), -1);
		recording->world_size = json_integer(json_get(value, "world_size"), -1);
	} else if (json_is(key, "baseTimeNanoseconds")) {
		recording->wall_offset_ns = json_integer(value, 0);
	} else if (json_is(key, "profbpf_truncated")) {
		loading->was_cut = true;
	} else if (json_is(key, "host_name")) {
		cleanup_free char *name = json_text(value);

		snprintf(recording->host_name, sizeof(recording->host_name), "%s", name);
	} else if (json_is(key, "deviceProperties")) {
		struct json devices = json_inside(value, '[');

		loading->lists_devices = json_take_item(&devices).length;
	} else if (json_is(key, "with_flops")) {
		recording->content.with_flops = json_integer(value, 0);
	}
}

static int compare_steps(const void *a, const void *b)
{
	return COMPARE(((const struct step *)a)->begin_ns, ((const struct step *)b)->begin_ns);
}

static void order_steps(struct recording *recording)
{
	struct step *steps = recording->steps.items;

	if (!steps)
		return;
	qsort(steps, recording->steps.count, sizeof(*steps), compare_steps);
	for (size_t i = 0; i < recording->steps.count; i++) {
		if (i + 1 < recording->steps.count)
			steps[i].end_ns = min_u64(steps[i].end_ns, steps[i + 1].begin_ns);
		recording->counted_steps += !steps[i].is_aside;
	}
}

/* So that the summary comes to the overhead that the trace states. */
static void restore_baseline(struct recording *recording, double overhead_percent)
{
	size_t count;
	cleanup_free uint64_t *durations = recording_step_durations(recording, &count);
	double baseline_ns =
		(double)percentile(durations, count, 50) / (1 + overhead_percent / 100);

	recording->unrecorded_step_ns = baseline_ns < (double)INT64_MAX ? (uint64_t)baseline_ns : 0;
}

static void describe_unread(const struct loading *loading)
{
	const struct names *categories = &loading->unread_categories;
	struct text_buffer buffer;
	FILE *text = text_buffer_open(&buffer);

	fprintf(text, "%" PRIu64 " events of kinds that profbpf does not read", loading->unread);
	for (uint32_t i = 0; i < categories->list.count; i++)
		fprintf(text, "%s %s", i ? "," : ":", names_get(categories, i)->text);
	vec_push(&loading->recording->not_measured, text_buffer_close(&buffer));
}

/* torch.profiler lists the machine's GPUs even where it was asked to record only the CPU. */
static void describe_devices(const struct loading *loading)
{
	struct recording *recording = loading->recording;

	if (loading->unread)
		describe_unread(loading);
	if (!recording->is_foreign || loading->launch_count || loading->gpu_end_ns)
		return;
	recording->has_unseen_gpu = loading->lists_devices || loading->has_unread_device ||
				    loading->timeline->gpu.peak_reserved;
	messages_add_if(&recording->not_measured, recording->has_unseen_gpu,
			"the GPU's work, and so FLOP/s: the machine has a GPU, but the trace has "
			"no launch or kernel");
}

static void finish(struct loading *loading, bool is_cut)
{
	struct recording *recording = loading->recording;

	recording->pid = loading->pid < 0 ? 0 : (pid_t)loading->pid;
	if (!recording->end.time_ns) { /* it has nothing of the host's */
		recording->begin.time_ns = loading->gpu_begin_ns;
		recording->end.time_ns = loading->gpu_end_ns;
	}
	recording->begin.time_ns = min_u64(recording->begin.time_ns, recording->end.time_ns);
	if (!recording->loop_tid)
		recording->loop_tid = loading_guess_loop_thread(loading);
	if (!recording->step_rule)
		recording->step_rule = xstrdup(
			recording->steps.count ? "ProfilerStep: as the trainer told torch.profiler"
					       : "none: the trace has no steps");
	order_steps(recording);
	recording_settle_threads(recording, recording->loop_tid);
	if (!recording->unrecorded_step_ns)
		restore_baseline(recording, loading->overhead_percent);
	describe_devices(loading);
	messages_add_if(&recording->not_measured, recording->is_foreign,
			"thread states, the GIL and garbage collection: torch.profiler does not "
			"record them");
	messages_add_if(&recording->not_measured,
			recording->is_foreign && !map_largest(&loading->operator_counts),
			"operators, and so the parts of a step: the trace has none");
	messages_add_if(
		&recording->not_measured, !recording->is_foreign && (is_cut || loading->was_cut),
		"thread states, and the findings that rest on them: they come last in a file");
	messages_add_if(&recording->warnings, is_cut || loading->was_cut, CUT_TRACE_WARNING);
	messages_add_if(&recording->warnings, loading->names_dropped,
			"the trace has over 32 MB of names, so later ones share one");
	messages_add_if(&recording->warnings, loading->timeline->inputs_dropped,
			"the trace has over 24 MB of distinct inputs and stacks, so later ones are "
			"left out");
	messages_add_if(&recording->warnings, loading->timeline->tracks.is_cut,
			"the trace has over two million thread states, so later ones are left out");
	if (loading->unsound)
		vec_push(&recording->warnings,
			 xasprintf("%" PRIu64 " events are left out, as their times are missing, "
				   "negative or too large",
				   loading->unsound));
	if (loading->unpaired)
		vec_push(&recording->warnings,
			 xasprintf("%" PRIu64 " " UNPAIRED_WARNING, loading->unpaired));
}

static int load(struct loading *loading, int fd, const char *path)
{
	int status = trace_file_read_paired(
		fd, path, &(struct trace_visitor){on_member, loading_add_event, loading},
		&loading->unpaired);

	if (status < 0)
		return status;
	if (loading->is_merged)
		return log_error(
			ERROR_OTHER_JSON,
			"%s holds several ranks that were merged; give their own traces instead",
			path);
	if (!loading->has_torch)
		return log_error(
			-EINVAL,
			"%s is a trace, but not of PyTorch: it has no operators or kernels%s", path,
			status ? " before it is cut off" : "");
	finish(loading, status == TRACE_IS_CUT);
	status = loading_join_launches(loading);
	return status ? log_error(status,
				  "cannot sort %s in %s: %s; set TMPDIR to a directory with more "
				  "room",
				  path, io_scratch_directory(), strerror(-status))
		      : 0;
}

int saved_trace_open(struct saved_trace *trace, const char *path)
{
	*trace = (struct saved_trace){.recording = xcalloc(1, sizeof(*trace->recording)),
				      .scratch = -1};

	cleanup_fd int fd = trace_file_open(path), scratch = fd < 0 ? fd : io_open_scratch();

	trace->scratch = scratch < 0 ? scratch : io_open_scratch();
	if (trace->scratch < 0)
		return trace->scratch;
	*trace->recording = (struct recording){.begin.time_ns = UINT64_MAX,
					       .is_from_file = true,
					       .is_foreign = true,
					       .stacks = &trace->stacks,
					       .rank = -1,
					       .world_size = -1};
	timeline_begin(&trace->timeline, trace->recording, trace->scratch);

	struct loading loading = {
		.recording = trace->recording,
		.timeline = &trace->timeline,
		.inputs = {.timeline = &trace->timeline, .stacks = &trace->stacks},
		.launches = sorter_create(scratch, SPANS_IN_MEMORY, loading_compare_launches),
		.pid = -1,
		.gpu_begin_ns = UINT64_MAX,
		.overhead_percent = NAN,
	};
	int error = load(&loading, fd, path);

	sorter_destroy(&loading.launches);
	input_reader_deinit(&loading.inputs);
	names_free(&loading.odd_threads);
	names_free(&loading.unread_categories);
	map_free(&loading.operator_counts);
	map_free(&loading.first_work);
	return error;
}

void saved_trace_close(struct saved_trace *trace)
{
	timeline_deinit(&trace->timeline);
	stack_table_free(&trace->stacks);
	recording_free(&trace->recording);
	fd_close(&trace->scratch);
}
