#include "base/child.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/affinity.h"
#include "base/console.h"
#include "base/io.h"
#include "base/log.h"
#include "base/user.h"
#include "base/vec.h"

#define REPLY_LIMIT (256U << 20)

/* Added to its niceness. On a core that it must share, it then gets a quarter. */
#define GIVING_WAY 5
#define DYING_MS 100

/* Children that have been killed, but had not ended in time. */
static VEC(pid_t) unreaped;

/* Rings and BPF globals are shared mappings, which the child could write to. */
static int unmap_shared_memory(void)
{
	cleanup_file FILE *maps = fopen("/proc/self/maps", "re");
	cleanup_free char *line = NULL;
	size_t capacity = 0;

	if (!maps)
		return -errno;
	while (getline(&line, &capacity, maps) > 0) {
		void *start, *end;
		char permissions[5];

		if (sscanf(line, "%p-%p %4s", &start, &end, permissions) == 3 &&
		    permissions[3] == 's')
			munmap(start, (size_t)((char *)end - (char *)start));
	}
	return 0;
}

/* Any file would do that is this process's own, and that other users cannot open. */
static int lock_descriptors(int how)
{
	int lock = open("/proc/self/fd", O_RDONLY | O_CLOEXEC);

	while (lock >= 0 && flock(lock, how) && errno == EINTR)
		continue;
	return lock;
}

void child_await_closing(void)
{
	cleanup_fd int lock = lock_descriptors(LOCK_EX);

	flock(lock, LOCK_UN);
}

/* An inherited BPF link would keep its probes in the trainer for as long as the child lives. */
static int close_descriptors(const struct child_job *job, int reply, int lock)
{
	DIR *dir = opendir("/proc/self/fd");

	if (!dir)
		return -errno;
	for (const struct dirent *entry; (entry = readdir(dir));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);
		bool keep = entry->d_name[0] == '.' || fd == STDERR_FILENO || fd == reply ||
			    fd == dirfd(dir) || fd == lock;

		for (size_t i = 0; i < job->keep_count; i++)
			keep |= fd == job->keep[i];
		if (!keep)
			close(fd);
	}
	closedir(dir);
	fd_close(&lock);
	return 0;
}

/* A failure shows when the file is read. */
static void open_kept_files(const struct child_job *job)
{
	for (const int *kept = job->keep; kept && kept < job->keep + job->keep_count; kept++) {
		struct statx status;

		if (*kept < 0 || !(fcntl(*kept, F_GETFL) & O_PATH) ||
		    io_stat_cached(*kept, STATX_TYPE, &status) || !S_ISREG(status.stx_mode))
			continue;

		cleanup_fd int opened = io_reopen(*kept, O_RDONLY);

		dup3(opened, *kept, O_CLOEXEC);
	}
}

static int run_confined(const struct child_job *job, int reply, int lock)
{
	struct rlimit cpu = {job->cpu_seconds, job->cpu_seconds};
	int error = close_descriptors(job, reply, lock);

	if (!error)
		error = unmap_shared_memory();
	open_kept_files(job);
	if (!error && job->cpu_seconds && setrlimit(RLIMIT_CPU, &cpu))
		error = -errno;
	if (job->gives_way)
		setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + GIVING_WAY);
	if (!error && !job->stays_root)
		error = job->user ? user_become(job->user) : user_become_nobody();
	if (error)
		return log_error(error, "cannot give up root before %s: %s", job->task,
				 strerror(-error));
	return job->run(job->context, reply);
}

static pid_t fork_for(const struct child_job *job)
{
	cpu_set_t allowed = job->gives_way ? affinity_pin() : (cpu_set_t){0};
	pid_t pid = fork();

	affinity_restore(&allowed);
	return pid;
}

static void reap_the_killed(void)
{
	for (size_t i = unreaped.count; i-- > 0;) {
		if (waitpid(unreaped.items[i], NULL, WNOHANG))
			vec_remove(&unreaped, i);
	}
}

int child_start(struct child *child, const struct child_job *job)
{
	reap_the_killed();
	cleanup_fd int reply = memfd_create("profbpf-reply", MFD_CLOEXEC);
	cleanup_fd int said =
		job->defers_messages ? memfd_create("profbpf-messages", MFD_CLOEXEC) : -1;
	cleanup_fd int lock = lock_descriptors(LOCK_SH);
	pid_t pid = reply < 0 || (job->defers_messages && said < 0) ? -1 : fork_for(job);

	if (pid < 0)
		return log_error(-errno, "cannot start a process for %s: %m", job->task);
	if (pid == 0 && said >= 0)
		dup2(said, STDERR_FILENO);
	if (pid == 0)
		_exit(run_confined(job, reply, lock) ? 1 : 0);
	*child = (struct child){pid, fd_take(&reply), fd_take(&said), job->task};
	return 0;
}

void child_stop(struct child *child)
{
	if (!child_running(child))
		return;
	cleanup_fd int ending = (int)syscall(SYS_pidfd_open, child->pid, 0);

	kill(child->pid, SIGKILL);
	poll(&(struct pollfd){.fd = ending, .events = POLLIN}, 1, unreaped.count ? 0 : DYING_MS);
	vec_push(&unreaped, child->pid);
	reap_the_killed();
	fd_close(&child->reply);
	fd_close(&child->said);
	child->pid = 0;
}

bool child_has_ended(const struct child *child)
{
	siginfo_t info = {0};

	return !waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOHANG | WNOWAIT) && info.si_pid;
}

static void relay_messages(struct child *child)
{
	cleanup_fd int said = fd_take(&child->said);
	cleanup_free char *text = NULL;

	if (said < 0 || io_read_all(said, REPLY_LIMIT, &text, NULL) || !*text)
		return;
	log_clear_status();
	console_write(STDERR_FILENO, text);
}

int child_finish(struct child *child, bool block, char **reply, size_t *length)
{
	int status;
	pid_t ended;

	/* One that was stopped along with us would hold up the schedule, with its probes. */
	while ((ended = waitpid(child->pid, &status, WUNTRACED | (block ? 0 : WNOHANG))) > 0 &&
	       WIFSTOPPED(status))
		kill(child->pid, SIGCONT);
	if (ended == 0)
		return -EAGAIN;

	cleanup_fd int fd = fd_take(&child->reply);

	child->pid = 0;
	relay_messages(child);
	if (ended < 0)
		return log_error(-ECHILD, "lost the process for %s", child->task);
	if (WIFSIGNALED(status))
		return log_error(-ECHILD, "%s failed: %s", child->task,
				 strsignal(WTERMSIG(status)));
	if (WEXITSTATUS(status))
		return -ECHILD;

	int error = io_read_all(fd, REPLY_LIMIT, reply, length);

	return error ? log_error(error, "%s failed: %s", child->task, strerror(-error)) : 0;
}
