#include "analysis/report.h"

#include <inttypes.h>

#include "analysis/findings.h"
#include "base/clock.h"

#define MAX_OUTLIERS 5
#define FEWEST_STEPS_FOR_OUTLIERS 3
#define LEAST_EXCESS_NS NS_PER_MS

char *report_copy_line(const struct timeline *timeline, uint32_t line)
{
	return line ? xstrdup(names_get(&timeline->names, line - 1)->text) : NULL;
}

static void add_steps(struct report *report, const struct activity *activity, struct tally *tally)
{
	const struct recording *recording = activity->timeline->recording;
	cleanup(tally_deinit) struct tally others = {0};

	vec_for_each (step, &recording->steps)
		vec_push(&report->steps,
			 (struct report_step){*step,
					      tally_add(step_is_measured(step) ? tally : &others,
							activity, step->begin_ns, step->end_ns)});
	report->divisor = max_u64(report->summary.whole_steps, 1);
	if (!report->summary.whole_steps)
		tally_add(tally, activity, recording->begin.time_ns, recording->end.time_ns);
	for (int part = 0; part < PART_COUNT; part++) {
		report->parts_ns[part] = tally->times.parts_ns[part] / report->divisor;
		report->mean_step_ns += report->parts_ns[part];
		report->part_lines[part] = report_copy_line(
			activity->timeline, line_weights_top(&tally->part_lines[part]));
		for (int state = 0; state < STATE_COUNT; state++)
			report->states_ns[part][state] =
				tally->states_ns[part][state] / report->divisor;
	}
	report->unexplained_ns = tally->unexplained_ns / report->divisor;
	report->unexplained_line =
		report_copy_line(activity->timeline, line_weights_top(&tally->unexplained_lines));
	report->gpu_compute_ns = tally->compute_ns / report->divisor;
	report->has_states = activity->layers[LAYER_STATE].count;
	report->behind_profbpf_ns = tally->behind_profbpf_ns / report->divisor;
}

static uint64_t median_at(const struct report *report, bool of_cause, int index)
{
	cleanup_free uint64_t *values = xcalloc(report->steps.count, sizeof(*values));
	size_t count = 0;

	vec_for_each (step, &report->steps) {
		if (step_is_measured(&step->step))
			values[count++] = of_cause ? step->times.causes_ns[index]
						   : step->times.parts_ns[index];
	}
	return percentile(values, count, 50);
}

/* The one that has grown most over its median. */
static int find_excess(const struct report *report, bool of_cause, const uint64_t *own_ns,
		       uint64_t *ret_ns)
{
	int most = 0;

	*ret_ns = 0;
	for (int i = 0; i < (of_cause ? CAUSE_COUNT : PART_COUNT); i++) {
		uint64_t excess_ns = own_ns[i] - min_u64(own_ns[i], median_at(report, of_cause, i));

		if (excess_ns > *ret_ns) {
			*ret_ns = excess_ns;
			most = i;
		}
	}
	return most;
}

/* A cause says more than a part, if it accounts for half as much. */
static struct outlier explain(const struct report *report, const struct activity *activity,
			      const struct step *step)
{
	cleanup(tally_deinit) struct tally tally = {0};
	struct step_times times = tally_add(&tally, activity, step->begin_ns, step->end_ns);
	uint64_t by_cause_ns, by_part_ns;
	enum cause cause = find_excess(report, true, times.causes_ns, &by_cause_ns);
	enum part part = find_excess(report, false, times.parts_ns, &by_part_ns);
	bool has_cause = 2 * by_cause_ns >= by_part_ns;

	return (struct outlier){
		*step, has_cause ? cause_title(cause) : part_name(part),
		has_cause ? by_cause_ns : by_part_ns,
		report_copy_line(activity->timeline,
				 line_weights_top(has_cause ? &tally.cause_lines[cause]
							    : &tally.part_lines[part]))};
}

static int compare_steps(const void *a, const void *b)
{
	return COMPARE(step_duration_ns(b), step_duration_ns(a));
}

/* One that is unfinished counts too, as it may be where the job hangs. */
static bool is_outlier(const struct summary *summary, const struct step *step)
{
	uint64_t median_ns = summary->median_step_ns;

	return !step->is_aside &&
	       summary->whole_steps >= (step->whole ? FEWEST_STEPS_FOR_OUTLIERS : 1) &&
	       step_duration_ns(step) > median_ns + max_u64(median_ns / 2, LEAST_EXCESS_NS);
}

static void add_outliers(struct report *report, const struct activity *activity)
{
	VEC(struct step) slow = {0};

	vec_for_each (step, &activity->timeline->recording->steps) {
		if (is_outlier(&report->summary, step))
			vec_push(&slow, *step);
	}
	if (slow.count)
		qsort(slow.items, slow.count, sizeof(*slow.items), compare_steps);
	for (size_t i = 0; i < min_u64(slow.count, MAX_OUTLIERS); i++)
		vec_push(&report->outliers, explain(report, activity, &slow.items[i]));
	vec_free(&slow);
}

static void add_gpu(struct report_gpu *gpu, const struct activity *activity)
{
	const intervals *busy = &activity->layers[LAYER_GPU];
	cleanup(tally_deinit) struct tally tally = {0};

	if (!busy->count)
		return;
	tally_add(&tally, activity, busy->items[0].begin_ns, vec_last(busy)->end_ns);
	*gpu = (struct report_gpu){.is_present = true,
				   .lacks_kernels = timeline_lacks_kernels(activity->timeline),
				   .span_ns = vec_last(busy)->end_ns - busy->items[0].begin_ns,
				   .busy_ns = intervals_total(busy),
				   .collective_ns =
					   intervals_total(&activity->layers[LAYER_GPU_COLLECTIVE]),
				   .overlap_ns = tally.overlap_ns};
	memcpy(gpu->idle_ns, tally.idle_ns, sizeof(gpu->idle_ns));
}

static void add_rows(struct report *report, const struct activity *activity,
		     const struct op_stats *operators)
{
	const struct map *modules = &activity->modules;

	vec_for_each (row, &operators->rows)
		vec_push(&report->operators,
			 (struct report_row){xstrdup(row->name.text),
					     row->shapes ? xstrdup(row->shapes) : NULL, row->totals,
					     row->measured});
	for (size_t i = 0; i < modules->slot_count; i++) {
		if (modules->slots[i].key)
			vec_push(&report->modules,
				 (struct report_row){
					 report_copy_line(activity->timeline,
							  (uint32_t)modules->slots[i].key),
					 NULL, .measured.host_ns = modules->slots[i].value});
	}
}

/* Several are cut at once only where labels overlap, and then they lower the mean. */
static void note_cut_calls(struct report *report, const struct op_stats *operators)
{
	uint64_t count = 0;

	vec_for_each (row, &operators->rows)
		count += row->overlaps && row->cut_calls > 2 ? row->cut_calls : 0;
	if (count)
		vec_push(&report->summary.not_measured,
			 xasprintf("the whole time of %" PRIu64
				   " overlapping labels: the table has only what lies within the "
				   "window",
				   count));
}

static void add_collectives(struct report *report, const struct activity *activity)
{
	uint64_t offset_ns = (uint64_t)activity->timeline->recording->wall_offset_ns;
	intervals runs = {0};
	uint64_t covered_ns = 0;

	vec_for_each (collective, &activity->collectives) {
		const struct step *step =
			timeline_step_at(activity->timeline, collective->launch_ns);

		vec_push(&runs, (struct interval){collective->begin_ns, collective->end_ns,
						  .index = (uint32_t)report->collectives.count});
		vec_push(&report->collectives,
			 (struct report_collective){
				 collective->end_ns + offset_ns,
				 .step = step && !step->is_aside ? step->number + 1 : 0});
	}
	vec_for_each (end, &activity->timeline->recording->numbered_collectives)
		vec_push(&report->numbered_collectives,
			 (struct collective_end){end->number, end->time_ns + offset_ns});
	intervals_sort(&runs);
	vec_for_each (run, &runs) {
		report->collectives.items[run->index].own_ns =
			run->end_ns - min_u64(run->end_ns, max_u64(run->begin_ns, covered_ns));
		covered_ns = max_u64(covered_ns, run->end_ns);
	}
	vec_free(&runs);
}

void report_init(struct report *report, const struct activity *activity,
		 const struct op_stats *operators, const struct summary *summary)
{
	const struct timeline *timeline = activity->timeline;
	const struct recording *recording = timeline->recording;
	cleanup(tally_deinit) struct tally tally = {0};

	*report = (struct report){
		.pid = recording->pid,
		.host_name = xstrdup(recording->host_name),
		.is_foreign = recording->is_foreign,
		.from_agent = recording->from_agent,
		.details = {.shapes = activity->has_shapes,
			    .memory = recording->content.profile_memory,
			    .stacks = activity->has_stacks,
			    .python_calls =
				    activity->python_lines.count || activity->modules.count},
		.rank = recording->rank,
		.world_size = recording->world_size,
		.step_rule = xstrdup(recording->step_rule),
		.base_ns = (uint64_t)recording->wall_offset_ns,
		.wall_begin_ns = recording->begin.time_ns + (uint64_t)recording->wall_offset_ns,
		.window_ns = recording->end.time_ns - recording->begin.time_ns,
		.span_count = timeline->span_count,
		.lost_events = timeline->lost_events,
		.failed_reads = timeline->failed_reads,
		.unrecorded_step_ns = recording->unrecorded_step_ns,
		.unrecorded_steps = recording->unrecorded_steps,
	};
	summary_copy(&report->summary, summary);
	messages_add_if(
		&report->summary.not_measured, __builtin_popcountll(activity->devices) > 1,
		"each GPU's idle time: the process uses several, which count as busy while any is");
	add_steps(report, activity, &tally);
	findings_add(report, activity, &tally);
	add_outliers(report, activity);
	add_gpu(&report->gpu, activity);
	messages_add_if(
		&report->summary.not_measured, report->gpu.lacks_kernels,
		"the GPU's idle time, and the findings about it: too many kernels are missing");
	note_cut_calls(report, operators);
	add_rows(report, activity, operators);
	add_collectives(report, activity);
	report->memory_place = growth_curve(&activity->growth, &report->memory);
}

size_t report_top_kernels(const struct report *report, const struct report_row **top, size_t most)
{
	size_t count = 0;

	vec_for_each (row, &report->operators) {
		if (!report_row_is_kernel(row))
			continue;

		size_t at = count;

		count += count < most;
		for (; at && top[at - 1]->totals.self_device_ns < row->totals.self_device_ns;
		     at--) {
			if (at < most)
				top[at] = top[at - 1];
		}
		if (at < most)
			top[at] = row;
	}
	return count;
}

static void rows_free(report_rows *rows)
{
	vec_for_each (row, rows) {
		free(row->name);
		free(row->shapes);
	}
	vec_free(rows);
}

void report_deinit(struct report *report)
{
	vec_for_each (finding, &report->findings)
		finding_free(finding);
	vec_for_each (outlier, &report->outliers)
		free(outlier->line);
	for (int part = 0; part < PART_COUNT; part++)
		free(report->part_lines[part]);
	free(report->step_rule);
	free(report->host_name);
	free(report->unexplained_line);
	summary_deinit(&report->summary);
	vec_free(&report->steps);
	vec_free(&report->findings);
	vec_free(&report->outliers);
	vec_free(&report->collectives);
	vec_free(&report->numbered_collectives);
	vec_free(&report->memory);
	rows_free(&report->operators);
	rows_free(&report->modules);
	*report = (struct report){0};
}
