#include "analysis/summary.h"

#include <inttypes.h>

#include "base/clock.h"

/* An idle GPU starts on its work in microseconds. */
#define BACKLOG_NS (2 * NS_PER_MS)

/* What steps vary by without us, and the most that recording a span has been seen to cost. */
#define NOISE_SHARE 0.1
#define MOST_SPAN_NS 50000.0
/* Recording speeds nothing up, so a step that is quicker by more is another kind of step. */
#define LEAST_OVERHEAD (-0.1)

#define UNEVEN_STEPS "overhead: the steps are too uneven to tell it"

/* Whether the difference of the two medians can be the recording's doing, and little else. */
static bool is_overhead(const struct summary *summary, const struct timeline *timeline,
			uint64_t spread_ns)
{
	const struct recording *recording = timeline->recording;
	double usual_ns = (double)recording->unrecorded_step_ns;
	double added_ns = (double)summary->median_step_ns - usual_ns;
	double spans = (double)(timeline->span_count + timeline->lost_events) /
		       (double)summary->whole_steps;
	double doubt_ns = (double)(spread_ns + recording->unrecorded_spread_ns) / 2;

	return added_ns >= LEAST_OVERHEAD * usual_ns &&
	       added_ns <= NOISE_SHARE * usual_ns + spans * MOST_SPAN_NS &&
	       (doubt_ns <= NOISE_SHARE * usual_ns || doubt_ns <= added_ns / 2);
}

static void measure_steps(struct summary *summary, const struct timeline *timeline)
{
	const struct recording *recording = timeline->recording;
	size_t count;
	cleanup_free uint64_t *durations = recording_step_durations(recording, &count);

	summary->whole_steps = count;
	summary->shortest_step_ns = percentile(durations, count, 0);
	summary->median_step_ns = percentile(durations, count, 50);
	summary->p99_step_ns = percentile(durations, count, 99);
	summary->longest_step_ns = percentile(durations, count, 100);
	summary->has_overhead =
		count && recording->unrecorded_step_ns && !recording->states_no_overhead &&
		is_overhead(summary, timeline,
			    percentile(durations, count, 75) - percentile(durations, count, 25));
	if (summary->has_overhead)
		summary->overhead_percent = 100 * ((double)summary->median_step_ns /
							   (double)recording->unrecorded_step_ns -
						   1);
}

static void warn_of_count(messages *warnings, uint64_t count, const char *what)
{
	if (count)
		vec_push(warnings, xasprintf("%" PRIu64 " %s", count, what));
}

static void describe_gpu(struct summary *summary, const struct timeline *timeline)
{
	const struct gpu_totals *gpu = &timeline->gpu;
	messages *warnings = &summary->warnings;

	if (gpu->unnamed_launches)
		vec_push(&summary->not_measured,
			 xasprintf("the kernel's name for %" PRIu64
				   " launches: only CUPTI has it for "
				   "those through the driver or from a stripped library",
				   gpu->unnamed_launches));
	warn_of_count(warnings, gpu->untimed,
		      "GPU events were lost because CUPTI had no times for them, as happens when "
		      "they had not finished");
	warn_of_count(warnings, gpu->off_clock,
		      "GPU events were lost because their times are not on CUPTI's clock, as "
		      "happens after torch.profiler has run in the trainer");
	warn_of_count(warnings, gpu->unjoined,
		      "GPU events belong to no operator, because their launch was not recorded");
	if (gpu->fruitless > timeline->lost_events)
		vec_push(&summary->not_measured,
			 xasprintf(FRUITLESS_LAUNCHES, gpu->fruitless - timeline->lost_events));
	if (gpu->unseen_ns > BACKLOG_NS)
		vec_push(warnings,
			 xasprintf(
				 "a GPU looks idle at first, but kept work waiting for %.0f ms: it "
				 "ran what was launched before CUPTI started (more --warmup steps "
				 "avoid that), or another process's work",
				 (double)gpu->unseen_ns / (double)NS_PER_MS));
	if (gpu->clock_step_ns)
		vec_push(warnings,
			 xasprintf("CUPTI's clock jumped by %.3f ms; GPU events near that "
				   "moment may be misplaced",
				   (double)gpu->clock_step_ns / (double)NS_PER_MS));
	if (gpu->skew_ns)
		vec_push(warnings, xasprintf("GPU work seems to begin up to %.3f ms before its "
					     "launch: CUPTI's times for the GPU are early",
					     (double)gpu->skew_ns / (double)NS_PER_MS));
	if (timeline->recording->gpu.catalog && !gpu->work_count)
		vec_push(warnings, xstrdup("CUPTI reported no GPU work that the window launched"));
}

void summary_init(struct summary *summary, const struct timeline *timeline)
{
	const struct recording *recording = timeline->recording;
	messages *warnings = &summary->warnings;

	*summary = (struct summary){0};
	measure_steps(summary, timeline);
	messages_append(&summary->not_measured, &recording->not_measured);
	messages_add_if(&summary->not_measured,
			!summary->has_overhead && summary->whole_steps &&
				recording->unrecorded_step_ns && !recording->states_no_overhead,
			UNEVEN_STEPS);
	if (recording->is_from_file) { /* it says all of the rest itself */
		messages_append(warnings, &recording->warnings);
		return;
	}
	if (!summary->whole_steps || !recording->unrecorded_step_ns)
		vec_push(&summary->not_measured,
			 xstrdup(summary->whole_steps
					 ? "overhead: no step ran unrecorded"
					 : "overhead: the window holds no whole step"));

	messages_add_if(&summary->not_measured,
			recording->has_states && !timeline->tracks.stretches.count,
			"thread states: no thread that runs Python ran during the window");
	if (recording->partial)
		vec_push(warnings, xasprintf("partial trace: %s", recording->partial));
	messages_append(warnings, &recording->warnings);
	warn_of_count(warnings,
		      timeline->lost_events - timeline->gpu.untimed - timeline->gpu.off_clock,
		      "events were lost, as happens when a buffer fills; counts are too low");
	warn_of_count(warnings, timeline->lost_markers,
		      "step markers were lost; a step may hold several");
	warn_of_count(warnings, timeline->failed_reads,
		      "reads of the trainer's memory failed; some labels, inputs or frames are "
		      "missing");
	describe_gpu(summary, timeline);
	if (timeline->tracks.is_cut)
		vec_push(warnings, xstrdup("later thread states are missing: the window has over "
					   "two million"));
	if (timeline->inputs_dropped)
		vec_push(warnings, xstrdup("later operators lack their inputs: the window has over "
					   "64 MB of distinct ones"));
	if (timeline->span_count == recording->steps.count &&
	    !recording->content.without_operators && !recording->is_narrowed)
		vec_push(warnings, xstrdup("the process ran no operator during the window"));
}

void summary_copy(struct summary *copy, const struct summary *summary)
{
	*copy = *summary;
	copy->not_measured = copy->warnings = (messages){0};
	messages_append(&copy->not_measured, &summary->not_measured);
	messages_append(&copy->warnings, &summary->warnings);
}

void summary_deinit(struct summary *summary)
{
	messages_free(&summary->not_measured);
	messages_free(&summary->warnings);
}
