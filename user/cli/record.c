/* `profbpf record`: checks all that can be checked, then drives every capture from one loop. */
#include <errno.h>
#include <sys/resource.h>

#include "base/console.h"
#include "base/log.h"
#include "capture/spool.h"
#include "cli/commands.h"
#include "cli/launch.h"
#include "cli/saver.h"
#include "target/discovery.h"

struct target {
	struct process process; /* until the capture takes it */
	struct capture *capture;
	struct recording *saving;
	struct saver saver;
	bool wrote, failed;
};

struct session {
	struct options *options;
	struct user user;
	struct destination destination;
	struct events events;
	struct launch launch;
	VEC(struct target) targets;
};

static void session_deinit(struct session *session)
{
	vec_for_each (target, &session->targets) {
		capture_destroy(&target->capture);
		process_close(&target->process);
	}
	vec_free(&session->targets);
	events_close(&session->events);
	destination_close(&session->destination);
	user_deinit(&session->user);
}

static int add_target(struct session *session, pid_t pid)
{
	struct target target = {0};
	int error = process_open(&target.process, pid);

	if (error)
		return process_report(pid, error);
	vec_push(&session->targets, target);
	return 0;
}

static int prepare(struct session *session)
{
	struct options *options = session->options;

	vec_for_each (pid, &options->pids) {
		if (add_target(session, *pid))
			return -ESRCH;
	}
	if (kernel_require_root() || kernel_require_btf() || kernel_require_uprobes())
		return -EOPNOTSUPP;
	vec_for_each (target, &session->targets) {
		if (discovery_require_torch(&target->process))
			return -ENOENT;
	}
	if (kernel_choose_uprobes(&options->capture.method) || user_init_caller(&session->user) ||
	    destination_open(&session->destination, options, &session->user) ||
	    spool_check_room() || events_open(&session->events, options->command))
		return -EINVAL;
	options->capture.wake = session->events.wake;
	return 0;
}

static int launch_target(struct session *session)
{
	int error = launch_start(&session->launch, session->options->command, &session->user,
				 &session->events);
	pid_t pid = error ? error : launch_find_trainer(&session->launch, &session->events);

	return pid < 0 ? pid : add_target(session, pid);
}

/* Each target needs some twenty descriptors. A launched command keeps the limit it was given. */
static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

static void finish_saving(struct target *target, int error)
{
	capture_give_back(target->capture, &target->saving);
	target->wrote |= !error;
	target->failed |= error != 0;
	if (error) /* the trainer should not pay for recordings that go nowhere */
		capture_stop(target->capture, "saving failed");
}

/* Returns whether the target has more to do. */
static bool poll_target(struct session *session, struct target *target)
{
	if (!target->capture)
		return false;
	if (session->events.interrupts)
		capture_stop(target->capture, "profbpf was interrupted");
	else if (console_output_error())
		capture_stop(target->capture, "standard output could not be written");
	capture_poll(target->capture);

	int status = target->saving ? saver_poll(&target->saver) : -EAGAIN;

	if (status != -EAGAIN)
		finish_saving(target, status);
	if (!target->saving && (session->events.interrupts || !console_is_behind()) &&
	    (target->saving = capture_take(target->capture))) {
		status = saver_start(&target->saver, &session->destination, target->saving);
		if (status)
			finish_saving(target, status);
	}
	if (!target->saving && capture_is_over(target->capture))
		capture_destroy(&target->capture);
	return target->capture;
}

static int profile(struct session *session)
{
	bool busy = true;

	if (console_start())
		return log_error(-EAGAIN, "cannot start a thread; check the limit on processes");
	raise_descriptor_limit();
	vec_for_each (target, &session->targets) {
		if (capture_start(&target->process, &session->options->capture, &target->capture))
			target->failed = true;
	}
	while (busy) {
		events_wait(&session->events, CAPTURE_POLL_MS);
		busy = false;
		vec_for_each (target, &session->targets)
			busy |= poll_target(session, target);
	}
	log_clear_status();
	vec_for_each (target, &session->targets) {
		if (target->failed || !target->wrote)
			return -EIO;
	}
	return 0;
}

int command_record(struct options *options)
{
	cleanup(session_deinit) struct session session = {
		.options = options,
		.destination.dir.fd = -1,
		.events = {.signals = -1, .wake = -1},
	};
	int error = prepare(&session);

	if (!error && options->command)
		error = launch_target(&session);
	if (!error)
		error = profile(&session);
	launch_wait(&session.launch, &session.events);
	events_restore_signals(&session.events);
	console_stop(session.events.interrupts);
	if (console_output_error() && console_output_error() != -EPIPE) /* as after `| head` */
		error = log_error(-EIO, "cannot write to standard output: %s",
				  strerror(-console_output_error()));
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
