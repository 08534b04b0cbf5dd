/* `profbpf record`: checks all that can be checked, then drives every capture from one loop. */
#include <errno.h>
#include <malloc.h>

#include "base/console.h"
#include "base/log.h"
#include "base/revival.h"
#include "capture/memory_guard.h"
#include "capture/spool.h"
#include "cli/commands.h"
#include "cli/comparison.h"
#include "cli/launch.h"
#include "cli/targets.h"

#define RUN_SEARCH_INTERVAL_MS 100
#define LONGEST_STOP_NS (10 * NS_PER_S)
#define RANK_SEARCH_INTERVAL_NS (250 * NS_PER_MS)

struct session {
	struct options *options;
	struct user user;
	struct destination destination;
	struct courier courier;
	struct events events;
	struct launch launch;
	struct targets targets;
	struct placing_budget budget;
	uint64_t
		searched_ns; /* for ranks that were started after the captures; NEVER for no more */
	bool is_outdated;    /* there are such ranks, so the captures are ending */
};

static void session_deinit(struct session *session)
{
	courier_deinit(&session->courier);
	targets_deinit(&session->targets);
	events_close(&session->events);
	destination_close(&session->destination);
	user_deinit(&session->user);
}

static int prepare(struct session *session)
{
	struct options *options = session->options;

	vec_for_each (pid, &options->pids) {
		cleanup(process_close) struct process process;
		int error = process_open(&process, *pid);

		if (error)
			return process_report(*pid, error);
	}
	if (kernel_prepare(&options->capture.method))
		return -EOPNOTSUPP;
	vec_for_each (pid, &options->pids) {
		if (targets_add(&session->targets, *pid, options))
			return -ENOENT;
	}
	if (targets_check_starts(options) || user_init_caller(&session->user) ||
	    (!options->wandb && destination_open(&session->destination, options, &session->user)) ||
	    spool_check_room() || events_open(&session->events, options->command))
		return -EINVAL;
	options->capture.wake = session->events.wake;
	session->courier =
		(struct courier){.command = options->on_trace_ready, .caller = &session->user};
	return 0;
}

static int launch_targets(struct session *session)
{
	const struct options *options = session->options;
	bool needs_ranks = false;
	pid_t trainer;

	vec_for_each (rank, &options->ranks)
		needs_ranks |= *rank != 0;
	return launch_start(&session->launch, options->command, &session->user, &session->events)
		       ?: launch_find_trainer(&session->launch, &session->events, needs_ranks, &trainer)
		       ?: targets_add(&session->targets, trainer, options);
}

/* A trainer that has just been launched gets as long for its run as for its first step. */
static int find_runs(struct session *session)
{
	const struct options *options = session->options;
	uint64_t until_ns =
		clock_now_ns() + (options->command ? options->capture.windows.step_timeout_ns : 0);
	const struct target *lacking = session->targets.list.items;
	int error;

	while ((error = targets_find_runs(&session->targets, options)) == -ENOENT &&
	       clock_now_ns() < until_ns && !session->events.interrupts &&
	       !process_has_ended(&lacking->process))
		events_wait(&session->events, RUN_SEARCH_INTERVAL_MS);
	if (error != -ENOENT)
		return error;
	while (lacking->run.options)
		lacking++;
	return log_error(error,
			 "pid %d has no W&B run: it has not called wandb.init(), or the run has "
			 "finished; use -o DIR in place of --wandb",
			 lacking->job.pid);
}

static void finish_saving(struct target *target, int error)
{
	capture_give_back(target->capture, &target->saving);
	fd_close(&target->claim);
	target->wrote |= !error;
	target->failed |= error != 0;
	if (error) /* the trainer should not pay for recordings that go nowhere */
		capture_stop(target->capture, "saving failed");
}

/* Near a memory limit the ranks' traces are written one at a time. A window leaves room for one. */
static bool may_save(const struct session *session, struct target *target)
{
	bool is_another_saving = false;

	if (!capture_has_recording(target->capture) ||
	    (!session->events.interrupts && console_is_behind()))
		return false;
	vec_for_each (other, &session->targets.list)
		is_another_saving |= other->saving != NULL;
	target->claim = capture_claim_rendering(target->capture);
	return target->claim >= 0 || !is_another_saving;
}

static void poll_capture(const struct session *session, struct target *target)
{
	if (!target->capture)
		return;
	if (session->events.interrupts)
		capture_stop(target->capture, "profbpf was interrupted");
	else if (console_output_error())
		capture_stop(target->capture, "standard output could not be written");
	capture_poll(target->capture);
}

/* Returns whether the target has more to do. */
static bool poll_saving(struct session *session, struct target *target)
{
	if (!target->capture)
		return false;
	saver_expect(&target->saver, capture_backlog(target->capture));

	int status = target->saving ? saver_poll(&target->saver) : -EAGAIN;

	if (status != -EAGAIN)
		finish_saving(target, status);
	if (!target->saving && may_save(session, target) &&
	    (target->saving = capture_take(target->capture))) {
		target_learn_rank(target);
		target->saving->rank = target->job.rank;
		target->saving->world_size = target->job.world_size;
		status = saver_start(&target->saver, target->saving);
		if (status)
			finish_saving(target, status);
	}
	if (!target->saving)
		fd_close(&target->claim);
	if (!target->saving && capture_is_over(target->capture))
		capture_destroy(&target->capture);
	return target->capture;
}

static int poll_interval_ms(const struct session *session)
{
	vec_for_each (target, &session->targets.list) {
		if (target->capture && capture_wants_prompt_poll(target->capture))
			return CAPTURE_PROMPT_POLL_MS;
	}
	return CAPTURE_POLL_MS;
}

static void start_captures(struct session *session)
{
	struct capture_options *options = &session->options->capture;

	/* A launched trainer has run no operator yet, so narrowing would leave it none. */
	session->budget = (struct placing_budget){
		.ranks = session->targets.list.count,
		.is_unlimited = {[BUDGET_RANK] = options->content.all_operators ||
						 options->windows.from_start,
				 [BUDGET_WORKER] = options->content.all_workers}};
	options->budget = &session->budget;
	vec_for_each (target, &session->targets.list) {
		target->saver.job = &target->job;
		target->saver.courier = &session->courier;
		if (!target->saver.destination)
			target->saver.destination = &session->destination;
		if (capture_start(&target->process, &target->job, options, target->cohort,
				  &target->capture))
			target->failed = true;
	}
}

/* An interrupt that has ended the recording still lets its files go out. One more does not. */
static void finish_deliveries(struct session *session)
{
	unsigned interrupts = session->events.interrupts;

	while (courier_poll(&session->courier) && session->events.interrupts == interrupts)
		events_wait(&session->events, -1);
}

/*
 * A script that starts its own ranks has torch before they exist. So until steps are seen, and once
 * more when they are, it is checked for those, and the captures begin anew if it has any.
 */
static void look_for_ranks(struct session *session)
{
	uint64_t now_ns = clock_now_ns();
	bool has_steps = false;

	if (!session->targets.may_grow || session->searched_ns == NEVER)
		return;
	vec_for_each (target, &session->targets.list)
		has_steps |= !target->capture || capture_has_begun(target->capture);
	if (!has_steps && now_ns < session->searched_ns + RANK_SEARCH_INTERVAL_NS)
		return;
	session->is_outdated =
		!session->events.interrupts && targets_are_outdated(&session->targets);
	session->searched_ns = has_steps || session->is_outdated ? NEVER : clock_now_ns();
	vec_for_each (target, &session->targets.list) {
		if (session->is_outdated && target->capture)
			capture_cancel(target->capture);
	}
}

static void run_captures(struct session *session)
{
	bool busy = true;

	session->searched_ns = clock_now_ns();
	session->is_outdated = false;
	start_captures(session);
	while (busy) {
		if (!session->options->command) /* or Ctrl-Z stops the trainer too */
			revival_set(LONGEST_STOP_NS);
		events_wait(&session->events, poll_interval_ms(session));

		uint64_t drained_ns = clock_now_ns();

		busy = false;
		/* All of these first: saving forks, and a fork waits while probes are being
		 * removed. */
		vec_for_each (target, &session->targets.list)
			poll_capture(session, target);
		vec_for_each (target, &session->targets.list)
			busy |= poll_saving(session, target);
		vec_for_each (cohort, &session->targets.cohorts)
			cohort_poll(*cohort, drained_ns);
		courier_poll(&session->courier);
		look_for_ranks(session);
	}
	revival_set(0);
	log_clear_status();
}

static int choose_targets(struct session *session)
{
	int error = targets_choose(&session->targets, session->options);

	return !error && session->options->wandb ? find_runs(session) : error;
}

static int profile(struct session *session)
{
	if (console_start())
		return log_error(-EAGAIN, "cannot start a thread; check the limit on processes");
	for (run_captures(session); session->is_outdated; run_captures(session)) {
		session->options->capture.windows.from_start = false;
		if (targets_renew(&session->targets, session->options) || choose_targets(session))
			return -EINVAL;
	}
	vec_for_each (cohort, &session->targets.cohorts) {
		if (!session->options->quiet)
			comparison_print(&session->targets, *cohort);
	}
	finish_deliveries(session);
	vec_for_each (target, &session->targets.list) {
		if (target->failed || !target->wrote)
			return -EIO;
	}
	return session->courier.has_failed || session->courier.parcels.count ? -EIO : 0;
}

int command_record(struct options *options)
{
	cleanup(session_deinit) struct session session = {
		.options = options,
		.events = EVENTS_CLOSED,
	};

	if (!options->command) /* a launched command keeps the limit that it was given */
		raise_descriptor_limit();

	int error = prepare(&session);

	if (!error && options->command)
		error = launch_targets(&session);
	raise_descriptor_limit();
	memory_guard_volunteer(); /* only now, or the command would inherit it */
	if (!error)
		error = choose_targets(&session);
	if (!error)
		error = profile(&session);
	malloc_trim(0); /* profbpf may share the command's memory limit for days */

	int command_status = launch_wait(&session.launch, &session.events);
	events_restore_signals(&session.events);
	console_stop(session.events.interrupts);
	if (console_report_output() && !error)
		error = -EIO;
	return command_status ? command_status : error ? EXIT_FAILURE : EXIT_SUCCESS;
}
