#include "analysis/findings.h"

#include "analysis/loaders.h"
#include "base/clock.h"

#define LEAST_COST_NS (500 * NS_PER_US)

/* What recording adds to an operator, at the least and at the most. */
#define LEAST_PROBE_NS 2000
#define LEAST_AGENT_NS 200
#define MOST_PROBE_NS 10000

#define BUSY_WORKER_PERCENT 70

static const struct {
	const char *kind, *title;
	unsigned least_percent; /* of a step */
	const char *advice;
} CAUSES[CAUSE_COUNT] = {
	[CAUSE_DATA] = {"data_wait", "waiting for data", 10, NULL},
	[CAUSE_STRAGGLER] = {"straggler", "waiting in collectives", 10,
			     "for a slower rank or the network; 'profbpf report' on all ranks' "
			     "traces tells which"},
	[CAUSE_GC] =
		{"gc", "garbage collection", 5,
		 "try gc.freeze() after set-up, or gc.disable() and collecting between epochs"},
	[CAUSE_GIL] = {"gil", "waiting for the GIL", 5, "move that work to a process"},
	[CAUSE_THROTTLED] = {"cpu_throttled", "throttled by the cgroup's CPU limit", 5,
			     "raise the limit, or use fewer threads and workers"},
	[CAUSE_CONTENTION] = {"cpu_contention", "waiting for a CPU", 10,
			      "give the job more cores, or use fewer threads and workers"},
	[CAUSE_IO] = {"io_wait", "waiting for files or sockets", 5,
		      "do it less often, in the background, or on a local disk"},
	[CAUSE_SYNC] = {"sync", "GPU idle after the host waited for it", 5,
			"read values such as loss.item() less often, or later"},
	[CAUSE_LAUNCH] = {"launch_bound", "GPU idle while the host launches work", 10,
			  "try larger batches, torch.compile or CUDA graphs"},
	[CAUSE_RECOMPILE] =
		{"recompile", "compiling", 5,
		 "if the job is past its start, TORCH_LOGS=recompiles says why; try dynamic=True"},
	[CAUSE_MEMORY] = {"memory_growth", "memory that grows", 0, NULL},
};

const char *cause_kind(enum cause cause)
{
	return CAUSES[cause].kind;
}

const char *cause_title(enum cause cause)
{
	return CAUSES[cause].title;
}

void finding_free(struct finding *finding)
{
	free(finding->line);
	free(finding->detail);
}

bool findings_is_notable(const struct report *report, enum cause cause, uint64_t cost_ns)
{
	return cost_ns >=
	       max_u64(LEAST_COST_NS, report->mean_step_ns / 100 * CAUSES[cause].least_percent);
}

void findings_replace(struct report *report, struct finding finding)
{
	size_t at;

	for (at = report->findings.count; at-- > 0;) {
		if (report->findings.items[at].cause == finding.cause) {
			finding_free(&report->findings.items[at]);
			vec_remove(&report->findings, at);
		}
	}
	if (!finding.detail)
		return;
	vec_push(&report->findings, finding);
	for (at = report->findings.count - 1;
	     at && report->findings.items[at - 1].cost_ns < finding.cost_ns; at--)
		report->findings.items[at] = report->findings.items[at - 1];
	report->findings.items[at] = finding;
}

/* The measured overhead is rough, so it is held within what probes are known to cost. */
static uint64_t recording_ns_per_operator(const struct report *report,
					  const struct activity *activity)
{
	const struct recording *recording = activity->timeline->recording;
	uint64_t median_ns = report->summary.median_step_ns,
		 added_ns = report->unrecorded_step_ns
				    ? median_ns - min_u64(median_ns, report->unrecorded_step_ns)
				    : 0;
	uint64_t measured_ns = added_ns * report->divisor /
			       max_u64(activity->operators + activity->data_operators, 1);

	if (recording->is_foreign)
		return 0;
	return max_u64(min_u64(measured_ns, MOST_PROBE_NS),
		       recording->from_agent ? LEAST_AGENT_NS : LEAST_PROBE_NS);
}

static uint64_t cost_of(const struct report *report, const struct activity *activity,
			const struct tally *tally, enum cause cause)
{
	uint64_t total_ns = tally->times.causes_ns[cause];
	uint64_t operators = cause == CAUSE_DATA     ? activity->data_operators
			     : cause == CAUSE_LAUNCH ? activity->operators
						     : 0;

	return (total_ns -
		min_u64(total_ns, operators * recording_ns_per_operator(report, activity))) /
	       report->divisor;
}

static char *place_of(const struct finding *finding)
{
	return xasprintf("%s%s", finding->line ? " at " : "", finding->line ? finding->line : "");
}

static const char *data_advice(const struct loaders *loaders, const struct activity *activity)
{
	if (loaders->restarts_dominate)
		return "most of the wait is where an epoch's workers end and the next's start: try "
		       "persistent_workers=True";
	if (loaders->cpu_percent >= BUSY_WORKER_PERCENT)
		return "try more workers, or less work for each sample";
	if (loaders->cpu_percent + loaders->runnable_percent >= BUSY_WORKER_PERCENT)
		return "they wait for a CPU: try more cores, or less work for each sample";
	if (loaders->workers)
		return "they wait too: try more of them, or faster storage";
	if (activity->has_workers)
		return "its workers were not measured: try more of them, or persistent_workers if "
		       "epochs are short";
	return activity->fetchers.count ? "try DataLoader workers behind the prefetching thread"
					: "try more DataLoader workers (num_workers)";
}

static void describe_data(struct finding *finding, const struct activity *activity)
{
	struct loaders loaders = loaders_measure(activity);
	const char *advice = data_advice(&loaders, activity);

	if (loaders.line) {
		free(finding->line);
		finding->line = report_copy_line(activity->timeline, loaders.line);
	}

	cleanup_free char *place = place_of(finding);

	if (loaders.workers)
		finding->detail = xasprintf("%u worker%s at %u%% CPU%s; %s", loaders.workers,
					    loaders.workers == 1 ? "" : "s", loaders.cpu_percent,
					    place, advice);
	else
		finding->detail = xasprintf("loading%s; %s", place, advice);
}

static void describe_gil(struct finding *finding, const struct timeline *timeline, uint32_t holder)
{
	cleanup(map_free) struct map lines = {0};

	vec_for_each (stretch, &timeline->tracks.stretches) {
		if (stretch->tid == holder && stretch->kind == STRETCH_SAMPLE)
			line_weights_add(&lines, stretch->line, 1);
	}
	free(finding->line);
	finding->line = report_copy_line(timeline, line_weights_top(&lines));

	cleanup_free char *place = place_of(finding);

	finding->detail =
		xasprintf("thread %u holds it%s; %s", holder, place, CAUSES[CAUSE_GIL].advice);
}

/* A thread that waits for a CPU is wherever it mostly runs. */
static uint32_t busiest_line(const struct activity *activity)
{
	cleanup(map_free) struct map lines = {0};

	vec_for_each (sample, &activity->samples)
		line_weights_add(&lines, sample->line, 1);
	return line_weights_top(&lines);
}

static void add_leak(struct report *report, const struct activity *activity)
{
	static const char *const PLACES[] = {"torch's CPU tensors", "torch's GPU tensors",
					     "the process's memory"};
	struct leak leak = growth_find_leak(&activity->growth);
	struct finding finding = {CAUSE_MEMORY, .bytes = leak.bytes_per_step,
				  .line = report_copy_line(activity->timeline, leak.line)};
	cleanup_free char *place = place_of(&finding);

	if (!leak.bytes_per_step)
		return;
	finding.detail = xasprintf(
		"%s%s%s; %s", PLACES[leak.place], leak.line ? ", made" : "", place,
		leak.place == PLACE_PROCESS
			? "--profile-memory --with-stack shows the line, if they are tensors"
			: "keep values by .detach() or .item(), or drop them");
	findings_replace(report, finding);
}

void findings_add(struct report *report, const struct activity *activity, const struct tally *tally)
{
	for (enum cause cause = 0; cause < CAUSE_MEMORY; cause++) {
		uint32_t line = cause == CAUSE_THROTTLED || cause == CAUSE_CONTENTION
					? busiest_line(activity)
					: line_weights_top(&tally->cause_lines[cause]);
		struct finding finding = {cause,
					  .cost_ns = cost_of(report, activity, tally, cause)};

		if (!findings_is_notable(report, cause, finding.cost_ns) ||
		    ((cause == CAUSE_SYNC || cause == CAUSE_LAUNCH) &&
		     timeline_lacks_kernels(activity->timeline)))
			continue;
		if (!line && cause == CAUSE_LAUNCH) /* there are no samples */
			line = line_weights_top(&tally->launch_lines);
		else if (!line && cause == CAUSE_DATA && activity->layers[LAYER_DATA].count)
			line = activity->layers[LAYER_DATA].items->line;
		finding.line = report_copy_line(activity->timeline, line);
		if (cause == CAUSE_DATA)
			describe_data(&finding, activity);
		else if (cause == CAUSE_GIL && tally->holders.count)
			describe_gil(&finding, activity->timeline,
				     line_weights_top(&tally->holders));
		else if (finding.line)
			finding.detail = xasprintf("at %s; %s", finding.line, CAUSES[cause].advice);
		else
			finding.detail = xstrdup(CAUSES[cause].advice);
		findings_replace(report, finding);
	}
	add_leak(report, activity);
}
