#include "cli/targets.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "base/log.h"

/* A trainer that was found this recently, and has been recorded already, was past its set-up. */
#define FRESH_NS (500 * NS_PER_MS)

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
	vec_free(&targets->roots);
	vec_free(&targets->found);
}

/* Takes over the job if it is given one, and otherwise reads it. */
static int add_trainer(struct targets *targets, pid_t pid, struct job *job)
{
	struct target target = {.found_ns = clock_now_ns(), .claim = -1};

	vec_for_each (known, &targets->list) {
		if (known->job.pid == pid)
			return 0;
	}

	int error = process_open(&target.process, pid);

	if (error)
		return process_report(pid, error);
	if (job) {
		target.job = *job;
		*job = (struct job){.pid = pid};
	} else {
		job_read(&target.job, &target.process);
	}
	vec_push(&targets->list, target);
	vec_push(&targets->found, (struct found_trainer){pid, target.job.rank});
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

static int add_found(struct targets *targets, const struct process *root, job_list *found,
		     bool belong_together)
{
	size_t before = targets->list.count;

	vec_for_each (trainer, found) {
		if (add_trainer(targets, trainer->pid, trainer))
			return -ESRCH;
	}
	if (!belong_together && require_one_job(root, targets->list.items + before,
						targets->list.items + targets->list.count))
		return -EINVAL;
	if (found->count > 1 || found->items[0].pid != root->pid)
		log_info("pid %d (%s) stands for %zu trainer%s", root->pid, root->name,
			 found->count, found->count == 1 ? "" : "s");
	return 0;
}

static int add_root(struct targets *targets, const struct process *root)
{
	cleanup(job_list_free) job_list found;
	bool belong_together = discovery_find_trainers(root, &found);
	bool is_alone = !found.count || (found.count == 1 && found.items[0].pid == root->pid);

	if (is_alone && discovery_is_launcher(root))
		return log_error(-ENOENT,
				 "pid %d (%s) is a launcher, and no rank of it has loaded torch "
				 "yet; try again",
				 root->pid, root->name);
	if (!found.count)
		return discovery_require_torch(root) ?: add_trainer(targets, root->pid, NULL);
	return add_found(targets, root, &found, belong_together);
}

int targets_add(struct targets *targets, pid_t pid, const struct options *options)
{
	cleanup(process_close) struct process process;
	int error = process_open(&process, pid);

	if (error)
		return process_report(pid, error);
	if (options->without_children)
		return discovery_require_torch(&process) ?: add_trainer(targets, pid, NULL);
	vec_push(&targets->roots, pid);
	error = add_root(targets, &process);
	vec_for_each (target, &targets->list)
		targets->may_grow |= target->job.source < RANK_FROM_VARIABLE;
	return error;
}

static bool was_found(const struct targets *targets, const struct job *trainer, bool is_only)
{
	vec_for_each (known, &targets->found) {
		if (known->pid == trainer->pid)
			return is_only || known->rank == trainer->rank;
	}
	return false;
}

bool targets_are_outdated(const struct targets *targets)
{
	bool are_outdated = false;

	vec_for_each (root, &targets->roots) {
		cleanup(process_close) struct process process;
		cleanup(job_list_free) job_list found = {0};
		pid_list below = {0};

		/* Most trainers have started no other, which is quick to see. */
		if (!process_open(&process, *root))
			discovery_list_below(&process, &below);
		if (below.count)
			discovery_find_trainers(&process, &found);
		vec_for_each (trainer, &found)
			are_outdated |= !was_found(targets, trainer, found.count == 1);
		vec_free(&below);
	}
	return are_outdated;
}

void target_learn_rank(struct target *target)
{
	struct job job;

	if (target->job.source >= RANK_FROM_VARIABLE ||
	    clock_now_ns() < target->found_ns + FRESH_NS)
		return;
	job_read(&job, capture_process(target->capture));
	if (job.source <= target->job.source) {
		job_free(&job);
		return;
	}
	job_free(&target->job);
	target->job = job;
}

int targets_renew(struct targets *targets, const struct options *options)
{
	pid_list roots = targets->roots;
	int error = 0;

	targets->roots = (pid_list){0};
	targets_deinit(targets);
	targets->may_grow = false;
	for (size_t i = 0; i < roots.count && !error; i++)
		error = targets_add(targets, roots.items[i], options);
	vec_free(&roots);
	return error;
}

int targets_check_starts(const struct options *options)
{
	vec_for_each (named, &options->starts) {

		struct process_stat stat;

		if (process_read_stat_of(named->pid, &stat) ||
		    stat.start_ticks != named->start_ticks)
			return log_error(
				-ESRCH,
				"pid %d is no longer the process that started at tick %" PRIu64,
				named->pid, named->start_ticks);
	}
	return 0;
}

/* The only trainer passes for rank 0 unless it is known to be another. */
static long rank_of(const struct targets *targets, const struct target *target)
{
	return target->job.rank < 0 && targets->found.count == 1 ? 0 : job_shown_rank(&target->job);
}

static int keep_ranks(struct targets *targets, const struct options *options)
{
	vec_for_each (rank, &options->ranks) {
		bool is_here = false;

		vec_for_each (target, &targets->list)
			is_here |= rank_of(targets, target) == *rank;
		if (!is_here)
			return log_error(-ENOENT,
					 "--ranks: none of these %zu trainers is rank %ld; it may "
					 "be on another node",
					 targets->list.count, *rank);
	}
	for (size_t i = targets->list.count; options->ranks.count && i-- > 0;) {
		bool is_wanted = false;

		vec_for_each (rank, &options->ranks)
			is_wanted |= rank_of(targets, &targets->list.items[i]) == *rank;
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
