#include "cli/targets.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "base/log.h"
#include "target/discovery.h"

static void target_deinit(struct target *target)
{
	capture_destroy(&target->capture);
	destination_close(&target->run);
	job_free(&target->job);
	saver_deinit(&target->saver);
	process_close(&target->process);
}

void targets_deinit(struct targets *targets)
{
	vec_for_each (target, &targets->list)
		target_deinit(target);
	vec_for_each (cohort, &targets->cohorts) {
		cohort_deinit(*cohort);
		free(*cohort);
	}
	vec_free(&targets->list);
	vec_free(&targets->cohorts);
}

static int add_trainer(struct targets *targets, pid_t pid)
{
	struct target target = {0};

	vec_for_each (known, &targets->list) {
		if (known->job.pid == pid)
			return 0;
	}

	int error = process_open(&target.process, pid);

	if (error)
		return process_report(pid, error);
	job_read(&target.job, &target.process);
	vec_push(&targets->list, target);
	return 0;
}

/* A login shell, or pid 1, may stand above any number of jobs. */
static int require_one_job(const struct process *parent, const struct target *first,
			   const struct target *end)
{
	for (const struct target *other = first + 1; other < end; other++) {
		if (!job_is_shared(&first->job, &other->job))
			return log_error(
				-EINVAL,
				"pid %d (%s) has started trainers that are not ranks of one job; "
				"name those you mean, as in --pid %d,%d",
				parent->pid, parent->name, first->job.pid, other->job.pid);
	}
	return 0;
}

int targets_add(struct targets *targets, pid_t pid)
{
	cleanup(process_close) struct process process;
	pid_list ranks = {0};
	int error = process_open(&process, pid);

	if (error)
		return process_report(pid, error);

	bool has_torch = discovery_find_ranks(&process, &ranks);
	size_t before = targets->list.count, count = ranks.count;

	if (!count && discovery_is_launcher(&process))
		return log_error(-ENOENT,
				 "pid %d (%s) is a launcher, and no rank of it has loaded torch "
				 "yet; try again",
				 pid, process.name);
	if (!count) {
		error = has_torch ? 0 : discovery_require_torch(&process);
		return error ? error : add_trainer(targets, pid);
	}
	for (size_t i = 0; i < count && !error; i++)
		error = add_trainer(targets, ranks.items[i]);
	vec_free(&ranks);
	if (error || require_one_job(&process, targets->list.items + before,
				     targets->list.items + targets->list.count))
		return -EINVAL;
	log_info("pid %d (%s) has started %zu trainer%s", pid, process.name, count,
		 count == 1 ? "" : "s");
	return 0;
}

int targets_check_starts(const struct options *options)
{
	vec_for_each (named, &options->starts) {
		cleanup_free char *path = xasprintf("/proc/%d/stat", named->pid);
		struct process_stat stat;

		if (process_read_stat(AT_FDCWD, path, &stat) ||
		    stat.start_ticks != named->start_ticks)
			return log_error(
				-ESRCH,
				"pid %d is no longer the process that started at tick %" PRIu64,
				named->pid, named->start_ticks);
	}
	return 0;
}

/* A trainer alone is rank 0. */
static long rank_of(const struct target *target)
{
	return target->job.rank < 0 ? 0 : target->job.rank;
}

static int keep_ranks(struct targets *targets, const struct options *options)
{
	vec_for_each (rank, &options->ranks) {
		bool is_here = false;

		vec_for_each (target, &targets->list)
			is_here |= rank_of(target) == *rank;
		if (!is_here)
			return log_error(-ENOENT,
					 "--ranks: none of these %zu trainers is rank %ld; it may "
					 "be on another node",
					 targets->list.count, *rank);
	}
	for (size_t i = targets->list.count; options->ranks.count && i-- > 0;) {
		bool is_wanted = false;

		vec_for_each (rank, &options->ranks)
			is_wanted |= rank_of(&targets->list.items[i]) == *rank;
		if (!is_wanted) {
			target_deinit(&targets->list.items[i]);
			vec_remove(&targets->list, i);
		}
	}
	return 0;
}

static void find_cohort(struct targets *targets, struct target *target)
{
	for (struct target *other = targets->list.items; other < target && !target->cohort;
	     other++) {
		if (!job_is_shared(&other->job, &target->job))
			continue;
		if (!other->cohort) {
			other->cohort = xcalloc(1, sizeof(*other->cohort));
			vec_push(&targets->cohorts, other->cohort);
		}
		target->cohort = other->cohort;
	}
}

int targets_choose(struct targets *targets, const struct options *options)
{
	if (keep_ranks(targets, options) || options_check_count(options, targets->list.count))
		return -EINVAL;
	vec_for_each (target, &targets->list)
		find_cohort(targets, target);
	return 0;
}

static int open_run_of(struct target *target, const struct options *options,
		       const struct process *process)
{
	int error = destination_open_wandb(&target->run, options, process);

	if (error)
		destination_close(&target->run);
	else
		target->saver.destination = &target->run;
	return error;
}

/* Mostly rank 0 alone has a run, and it need not be among those that are profiled. */
static int open_run(struct target *target, const struct options *options)
{
	int error = open_run_of(target, options, &target->process);
	pid_list siblings = {0};

	if (error == -ENOENT)
		discovery_find_siblings(&target->process, &siblings);
	for (size_t i = 0; i < siblings.count && error == -ENOENT; i++) {
		cleanup(process_close) struct process sibling;

		if (!process_open(&sibling, siblings.items[i]))
			error = open_run_of(target, options, &sibling);
	}
	vec_free(&siblings);
	return error;
}

int targets_find_runs(struct targets *targets, const struct options *options)
{
	vec_for_each (target, &targets->list) {
		int error = target->run.options ? 0 : open_run(target, options);

		if (error)
			return error;
	}
	return 0;
}
