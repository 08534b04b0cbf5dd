/* `profbpf dump`: what each rank and thread is doing or waiting on. Nothing is attached or stopped.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/targets.h"
#include "target/snapshot.h"

/* Ranks wait for each other in every step. One is late only if nothing moves for so long. */
#define STANDSTILL_NS NS_PER_S
#define LOOK_INTERVAL_US 50000

static void say(const char *format, ...) PRINTF_LIKE(1);

static void say(const char *format, ...)
{
	cleanup_free char *text = NULL;
	va_list arguments;

	va_start(arguments, format);

	int length = vasprintf(&text, format, arguments);

	va_end(arguments);

	cleanup_free char *printable =
		text_printable(length < 0 ? "" : text, length < 0 ? 0 : (size_t)length);

	puts(printable);
}

/* The caller frees it. */
static char *state_of(const struct thread_snapshot *thread)
{
	if (thread->state == 'S' || thread->state == 'D')
		return xasprintf("blocked on %s", wait_name(thread->wait));
	return xstrdup(thread->state == 'R'			      ? "running"
		       : thread->state == 'T' || thread->state == 't' ? "stopped"
								      : "ending");
}

static bool are_alike(const struct thread_snapshot *a, const struct thread_snapshot *b)
{
	bool alike = a->state == b->state && a->wait == b->wait &&
		     a->frames.count == b->frames.count &&
		     (a->frames.count || strcmp(a->thread.name, b->thread.name) == 0);

	for (size_t i = 0; alike && i < a->frames.count; i++)
		alike = strcmp(a->frames.items[i], b->frames.items[i]) == 0;
	return alike;
}

/* A pool's threads are shown once. */
static void write_threads(const struct snapshot *snapshot)
{
	vec_for_each (thread, &snapshot->threads) {
		cleanup_free char *state = state_of(thread);
		size_t earlier = 0, later = 0;

		vec_for_each (other, &snapshot->threads)
			*(other < thread ? &earlier : &later) +=
				other != thread && are_alike(thread, other);
		if (earlier)
			continue;

		cleanup_free char *more = later ? xasprintf(" and %zu more", later) : xstrdup("");

		say("  thread %" PRIu32 " (%s)%s: %s", thread->thread.tid, thread->thread.name,
		    more, state);
		vec_for_each (frame, &thread->frames)
			say("    %s", *frame);
	}
	if (!snapshot->has_python)
		say("  no stacks: it runs no CPython from 3.9 to 3.14, with the GIL");
}

static void write_verdict(const struct target *target, const struct snapshot *own, bool others_wait)
{
	cleanup_free char *state =
		own->threads.count ? state_of(own->threads.items) : xstrdup("gone");
	cleanup_free char *who = target->job.rank < 0 ? xasprintf("pid %d", target->job.pid)
						      : xasprintf("rank %ld", target->job.rank);
	cleanup_free char *count =
		own->collectives < 0
			? xstrdup("")
			: xasprintf("; its last collective is #%" PRId64, own->collectives);
	bool is_in = own->collective && target->job.rank >= 0;

	say("%s %s%s%s%s%s%s", who,
	    is_in	  ? "waits in "
	    : others_wait ? "has not arrived: it is "
			  : "is ",
	    is_in ? own->collective : state, own->place ? " at " : "", own->place ? own->place : "",
	    own->counters, count);
}

static bool is_ahead(const struct snapshot *one, const struct snapshot *other)
{
	return one->collective ||
	       (other->collectives >= 0 && one->collectives > other->collectives);
}

static bool is_behind(const struct targets *targets, const struct snapshot *snapshots, size_t rank)
{
	const struct target *all = targets->list.items;

	for (size_t other = 0; !snapshots[rank].collective && other < targets->list.count;
	     other++) {
		if (all[rank].cohort && all[other].cohort == all[rank].cohort &&
		    is_ahead(&snapshots[other], &snapshots[rank]))
			return true;
	}
	return false;
}

/* The counters of a rank that is behind may change while it works on and keeps the rest waiting. */
static bool has_moved(const struct snapshot *before, struct process *process)
{
	cleanup(snapshot_deinit) struct snapshot now = {0};

	if (snapshot_take(&now, process))
		return true;
	if (now.collectives >= 0 && before->collectives >= 0 &&
	    now.collectives != before->collectives)
		return true;
	return before->collective &&
	       (!now.collective || strcmp(now.collective, before->collective) != 0 ||
		strcmp(now.counters, before->counters) != 0);
}

static bool job_moves(const struct targets *targets, const struct snapshot *snapshots,
		      const struct cohort *cohort)
{
	for (uint64_t until_ns = clock_now_ns() + STANDSTILL_NS; clock_now_ns() < until_ns;) {
		usleep(LOOK_INTERVAL_US);
		for (size_t i = 0; i < targets->list.count; i++) {
			struct target *target = &targets->list.items[i];

			if (target->cohort == cohort && has_moved(&snapshots[i], &target->process))
				return true;
		}
	}
	return false;
}

static void write_verdicts(const struct targets *targets, const struct snapshot *snapshots)
{
	const struct target *all = targets->list.items;
	size_t count = targets->list.count;
	const struct cohort *judged = NULL;
	bool moves = false, any_moves = false;

	for (size_t i = 0; i < count; i++) {
		bool seems_late = is_behind(targets, snapshots, i);

		if (seems_late && all[i].cohort != judged) {
			judged = all[i].cohort;
			any_moves |= moves = job_moves(targets, snapshots, judged);
		}
		write_verdict(&all[i], &snapshots[i], seems_late && !moves);
	}
	if (any_moves)
		say("the job is running: its ranks have moved on since");
	else if (judged)
		say("no rank moved on in the second after that; a step that takes longer looks the "
		    "same");
	if (all->job.rank >= 0 && all->job.world_size > (long)count)
		say("%ld of the job's %ld ranks are not among these: they are on other nodes, were "
		    "not named, or have ended",
		    all->job.world_size - (long)count, all->job.world_size);
}

int command_dump(struct options *options)
{
	cleanup(targets_deinit) struct targets targets = {0};
	int error = kernel_require_root();

	for (size_t i = 0; i < options->pids.count && !error; i++)
		error = targets_add(&targets, options->pids.items[i], options);
	if (error || targets_check_starts(options) || targets_choose(&targets, options))
		return EXIT_FAILURE;

	cleanup_free struct snapshot *snapshots = xcalloc(targets.list.count, sizeof(*snapshots));

	for (size_t i = 0; i < targets.list.count; i++)
		error |= snapshot_take(&snapshots[i], &targets.list.items[i].process);
	for (size_t i = 0; i < targets.list.count; i++) {
		const struct job *job = &targets.list.items[i].job;

		printf(job->rank < 0 ? "pid %d\n" : "pid %d, rank %ld\n", job->pid, job->rank);
		write_threads(&snapshots[i]);
	}
	write_verdicts(&targets, snapshots);
	for (size_t i = 0; i < targets.list.count; i++)
		snapshot_deinit(&snapshots[i]);
	return error || fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
