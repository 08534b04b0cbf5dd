#include "capture/progress.h"

#include <inttypes.h>

#include "base/log.h"
#include "target/discovery.h"

#define STATUS_INTERVAL_NS (100 * NS_PER_MS)
#define LINE_INTERVAL_NS (5 * NS_PER_S)
#define PATIENCE_NS (3 * NS_PER_S)

static double seconds(uint64_t ns)
{
	return (double)ns / (double)NS_PER_S;
}

/* An early guess is not worth a line unless a recording rests on it. */
static void tell_rule(struct progress *progress)
{
	const char *rule = steps_rule(progress->steps);

	if (!rule || rule == progress->told_rule ||
	    !(steps_settled(progress->steps) || progress->windows->open))
		return;
	log_info("pid %d: step %s %s", progress->process->pid, progress->told_rule ? "is now" : "=",
		 rule);
	progress->told_rule = rule;
}

static const char *stage_of(enum step_action action)
{
	return action == ACTION_WAIT ? "wait" : action == ACTION_WARMUP ? "warmup" : "active";
}

/* A terminal gets one line that counts along; a log gets each change of stage, and little else. */
void progress_step(struct progress *progress, uint64_t number, enum step_action action)
{
	const char *stage = stage_of(action);
	bool changed = !progress->told_ns || strcmp(stage, stage_of(progress->told_action)) != 0;
	uint64_t now_ns = clock_now_ns(), quiet_ns = now_ns - progress->told_ns;

	log_debug("pid %d: step %" PRIu64 " began", progress->process->pid, number);
	tell_rule(progress);
	if (action == ACTION_DONE || (!changed && quiet_ns < STATUS_INTERVAL_NS))
		return;

	cleanup_free char *line =
		xasprintf("pid %d: step %" PRIu64 ": %s", progress->process->pid, number, stage);

	if (!log_status("%s", line)) {
		if (!changed && quiet_ns < LINE_INTERVAL_NS)
			return;
		log_info("%s", line);
	}
	progress->told_action = action;
	progress->told_ns = now_ns;
}

/* Returns whether `condition` has just come to hold. */
static bool is_news(bool *told, bool condition)
{
	bool news = condition && !*told;

	*told = condition;
	return news;
}

static void tell_waiting(const struct process *process, uint64_t timeout_ns)
{
	pid_list below = {0};

	discovery_list_below(process, &below);

	log_info("pid %d: no step seen yet; waiting up to %gs (--step-timeout), then recording "
		 "%gs instead; --duration records at once",
		 process->pid, seconds(timeout_ns), seconds(FALLBACK_WINDOW_NS));
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);

	vec_for_each (pid, &below) {
		cleanup(process_close) struct process child;
		cleanup(job_free) struct job job = {0};

		if (process_open(&child, *pid))
			continue;
		job_read(&job, &child);
		if (!job.is_worker)
			fprintf(out, "%s%d", ftell(out) ? "," : "", *pid);
	}
	vec_free(&below);

	cleanup_free char *pids = text_buffer_close(&buffer);

	if (*pids)
		log_info("pid %d: if it leaves the training to its children, try --pid %s",
			 process->pid, pids);
}

void progress_tick(struct progress *progress, uint64_t now_ns)
{
	const struct windows *windows = progress->windows;
	uint64_t timeout_ns = windows->options.step_timeout_ns,
		 duration_ns = windows->options.duration_ns;
	uint64_t waited_ns = now_ns - min_u64(now_ns, windows->origin_ns);

	if (is_news(&progress->told_waiting,
		    !windows->last.time_ns && !windows->done && !duration_ns &&
			    waited_ns >= min_u64(PATIENCE_NS, timeout_ns / 2)))
		tell_waiting(progress->process, timeout_ns);
	if (is_news(&progress->told_aside,
		    windows->last.time_ns && !windows->begun && !windows->done && !windows->open &&
			    windows->current.is_aside && windows->origin_ns != NEVER))
		log_info("pid %d: waiting for %s; %sCtrl-C ends", progress->process->pid,
			 windows->role.is_aside ? "a step of the phase that is profiled (--phase)"
						: "the next epoch",
			 windows->gate && windows->role.is_aside
				 ? "if not every rank runs it, add --ranks; "
				 : "");
	if (is_news(&progress->told_fallback, windows->fell_back))
		log_info("pid %d: falling back to a time window", progress->process->pid);
	if (is_news(&progress->told_stall, windows->stalled))
		log_warning(
			"pid %d: the current step has run for over %gs; still waiting, Ctrl-C ends",
			progress->process->pid, seconds(timeout_ns));
	if (is_news(&progress->told_dump, windows->timed_out))
		log_info("pid %d: if the job hangs, 'profbpf dump' shows where",
			 progress->process->pid);
	if (is_news(&progress->told_timed, duration_ns && windows->open))
		log_info("pid %d: recording for %gs", progress->process->pid, seconds(duration_ns));
}
