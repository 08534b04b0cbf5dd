#include "cli/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "target/discovery.h"
#include "target/job.h"

#define SEARCH_INTERVAL_MS 25
/* A shell adds this to the number of the signal that ended a command. */
#define SIGNAL_STATUS_BASE 128
#define PATIENCE_NS (10 * NS_PER_S)

/* Returns only with an errno. */
static int execute(char **command, const struct user *user, const sigset_t *mask)
{
	int error = user_become(user);

	if (error)
		return -error;
	sigprocmask(SIG_SETMASK, mask, NULL);
	execvp(command[0], command);
	return errno;
}

int launch_start(struct launch *launch, char **command, const struct user *user,
		 const struct events *events)
{
	int ends[2], failure = 0;

	if (pipe2(ends, O_CLOEXEC))
		return log_error(-errno, "cannot start %s: %m", command[0]);

	cleanup_fd int reading = ends[0], writing = ends[1];
	pid_t pid = fork();

	if (pid < 0)
		return log_error(-errno, "cannot start %s: %m", command[0]);
	if (pid == 0) {
		failure = execute(command, user, &events->original_mask);
		io_write(writing, &failure, sizeof(failure));
		_exit(EXIT_FAILURE);
	}
	fd_close(&writing);
	if (read(reading, &failure, sizeof(failure)) > 0) {
		waitpid(pid, NULL, 0);
		return log_error(
			-failure, "%s cannot run %s: %s%s", user->name, command[0],
			strerror(failure),
			strchr(command[0], '/') ? "" : "; give its full path, as sudo resets PATH");
	}
	*launch = (struct launch){.pid = pid, .name = command[0]};
	log_info("started %s as pid %d, user %s", command[0], pid, user->name);
	return 0;
}

static bool has_ended(struct launch *launch)
{
	if (launch->pid && waitpid(launch->pid, &launch->status, WNOHANG) != 0)
		launch->pid = 0;
	return !launch->pid;
}

/* The caller frees it. */
static char *describe_end(const struct launch *launch)
{
	if (WIFSIGNALED(launch->status))
		return xasprintf("%s was ended by a signal (%s)", launch->name,
				 strsignal(WTERMSIG(launch->status)));
	return xasprintf("%s exited with status %d", launch->name, WEXITSTATUS(launch->status));
}

/* Returns the last trainer that the process stands for, or 0 while more are to come. */
static pid_t last_trainer(pid_t pid, bool needs_ranks)
{
	cleanup(process_close) struct process process;
	cleanup(job_list_free) job_list trainers = {0};

	if (process_open(&process, pid))
		return 0;

	bool is_launcher = discovery_is_launcher(&process);

	if (!is_launcher && !needs_ranks)
		return pid;
	discovery_find_trainers(&process, &trainers);

	if (!trainers.count || trainers.items[0].rank < 0 ||
	    (long)trainers.count < job_count(trainers.items, "LOCAL_WORLD_SIZE"))
		return 0;
	return vec_last(&trainers)->pid;
}

int launch_find_trainer(struct launch *launch, struct events *events, bool needs_ranks, pid_t *ret)
{
	uint64_t tell_at_ns = clock_now_ns() + PATIENCE_NS;
	const char *awaited = needs_ranks ? "starting its ranks" : "importing torch";
	pid_t previous = 0;

	while (!events->interrupts && !has_ended(launch)) {
		*ret = discovery_find_trainer(launch->pid);

		pid_t last = *ret ? last_trainer(*ret, needs_ranks) : 0;

		/* Twice, so that the dynamic loader has mapped the rest of libtorch and its needs.
		 */
		if (last && last == previous)
			return 0;
		previous = last;
		if (clock_now_ns() > tell_at_ns) {
			log_info("waiting for %s to %s", launch->name,
				 needs_ranks ? "start its ranks" : "import torch");
			tell_at_ns = NEVER;
		}
		events_wait(events, SEARCH_INTERVAL_MS);
	}
	if (launch->pid)
		return log_error(-EINTR, "interrupted before %s %s, so there is no trace",
				 launch->name,
				 needs_ranks ? "started its ranks" : "imported torch");

	cleanup_free char *end = describe_end(launch);

	return log_error(-ENOENT, "%s before %s, so there is no trace", end, awaited);
}

static int exit_status(const struct launch *launch)
{
	return WIFSIGNALED(launch->status) ? SIGNAL_STATUS_BASE + WTERMSIG(launch->status)
					   : WEXITSTATUS(launch->status);
}

int launch_wait(struct launch *launch, struct events *events)
{
	if (!launch->pid)
		return exit_status(launch);
	if (!has_ended(launch) && !events->interrupts)
		log_info("the probes are gone; waiting for %s (pid %d) to end", launch->name,
			 launch->pid);
	/* After one Ctrl-C the command is on its way out, and may want to save a checkpoint. */
	while (!has_ended(launch) && events->interrupts <= events->interrupted_by_key)
		events_wait(events, -1);
	if (launch->pid) {
		log_warning("%s is still running, as pid %d", launch->name, launch->pid);
	} else if (launch->status) {
		cleanup_free char *end = describe_end(launch);

		log_warning("%s", end);
	}
	return exit_status(launch);
}
