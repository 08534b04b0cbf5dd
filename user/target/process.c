#include "target/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"

#define MAX_PROC_FILE (64U << 20)

static void read_name(int dir, const char *path, char name[16])
{
	cleanup_free char *text = NULL;
	size_t length;

	if (!io_read_file(dir, path, MAX_PROC_FILE, &text, &length) && length)
		snprintf(name, 16, "%.*s", (int)length - 1, text);
}

int process_open(struct process *process, pid_t pid)
{
	cleanup_free char *path = xasprintf("/proc/%d", pid);
	int error = 0;

	*process = (struct process){.pid = pid, .dir = -1, .memory = -1};
	process->pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
	if (process->pidfd >= 0)
		process->dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (process->dir < 0)
		error = -errno;
	else if (process_has_ended(process)) /* so the directory may be another's by now */
		error = -ESRCH;
	if (error)
		process_close(process);
	else
		read_name(process->dir, "comm", process->name);
	return error;
}

void process_close(struct process *process)
{
	fd_close(&process->pidfd);
	fd_close(&process->dir);
	fd_close(&process->memory);
}

static long read_status(int dir, const char *path, const char *field)
{
	cleanup_free char *status = NULL, *prefix = xasprintf("\n%s:", field);
	const char *line = NULL;

	if (!io_read_file(dir, path, MAX_PROC_FILE, &status, NULL))
		line = strstr(status, prefix);
	return line ? strtol(line + strlen(prefix), NULL, 10) : -1;
}

long process_thread_status(const struct process *process, pid_t tid, const char *field)
{
	cleanup_free char *path = xasprintf("task/%d/status", tid);

	return read_status(process->dir, path, field);
}

uint32_t process_inner_thread_id(const struct process *process, uint32_t tid)
{
	cleanup_free char *path = xasprintf("task/%" PRIu32 "/status", tid), *status = NULL;
	char *line = io_read_file(process->dir, path, MAX_PROC_FILE, &status, NULL)
			     ? NULL
			     : strstr(status, "\nNSpid:\t");

	if (!line)
		return 0;
	line[1 + strcspn(line + 1, "\n")] = '\0';
	return (uint32_t)strtoul(strrchr(line, '\t'), NULL, 10);
}

uint64_t process_anonymous_bytes(const struct process *process)
{
	cleanup_free char *text = NULL;

	if (io_read_file(process->dir, "statm", 4096, &text, NULL))
		return 0;

	char *rest = strchrnul(text, ' ');
	uint64_t resident = strtoull(rest, &rest, 10), shared = strtoull(rest, NULL, 10);

	return (resident - min_u64(resident, shared)) * (uint64_t)getpagesize();
}

bool process_has_thread(const struct process *process, uint32_t tid)
{
	cleanup_free char *path = xasprintf("task/%" PRIu32, tid);

	return faccessat(process->dir, path, F_OK, 0) == 0;
}

int process_report(pid_t pid, int error)
{
	cleanup_free char *path = xasprintf("/proc/%d/status", pid);
	long leader = read_status(AT_FDCWD, path, "Tgid");

	if (leader > 0 && leader != pid)
		return log_error(error, "%d is a thread of process %ld; use --pid %ld", pid, leader,
				 leader);
	if (error == -ESRCH || error == -ENOENT)
		return log_error(
			error,
			"no such process: pid %d; find the trainer's with 'pgrep -af python'", pid);
	return log_error(error, "cannot inspect pid %d: %s; run profbpf with sudo, on the host",
			 pid, strerror(-error));
}

bool process_has_ended(const struct process *process)
{
	return poll(&(struct pollfd){.fd = process->pidfd, .events = POLLIN}, 1, 0) > 0;
}

void process_list_threads(const struct process *process, thread_names *threads)
{
	cleanup_fd int fd = openat(process->dir, "task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);

	if (!dir)
		return;
	fd_take(&fd);
	for (const struct dirent *entry; (entry = readdir(dir));) {
		struct thread_name thread = {.tid = (uint32_t)strtoul(entry->d_name, NULL, 10)};
		cleanup_free char *path = xasprintf("task/%" PRIu32 "/comm", thread.tid);

		if (!thread.tid)
			continue;
		read_name(process->dir, path, thread.name);
		vec_push(threads, thread);
	}
	closedir(dir);
}

/* The file has a line "monotonic SECONDS NANOSECONDS", counted from the host's clock. */
static int64_t monotonic_offset_ns(int dir, const char *path)
{
	cleanup_free char *text = NULL;
	char *field =
		io_read_file(dir, path, MAX_PROC_FILE, &text, NULL) ? NULL : strchr(text, ' ');

	if (!field)
		return 0;

	int64_t seconds = strtoll(field, &field, 10);

	return seconds * (int64_t)NS_PER_S + strtoll(field, NULL, 10);
}

int64_t process_clock_offset_ns(const struct process *process)
{
	return monotonic_offset_ns(process->dir, "timens_offsets");
}

/* The kernel withholds this file while the process is in exec, which a hung mount can prolong. */
static int read_stat(const struct process *process, const char *path, struct process_stat *ret)
{
	cleanup_free char *text = NULL;
	uint64_t fields[24] = {0};

	*ret = (struct process_stat){0};
	if (process_read_file(process, path, MAX_PROC_FILE, &text, NULL))
		return -ESRCH;

	char *name = strchr(text, '('), *rest = strrchr(text, ')'); /* "pid (name) S parent" */

	if (!name || !rest || strlen(rest) < 4)
		return -ESRCH;
	snprintf(ret->name, sizeof(ret->name), "%.*s", (int)(rest - name - 1), name + 1);
	ret->state = rest[2];
	rest += 3;
	for (size_t number = 4; number < ARRAY_SIZE(fields); number++)
		fields[number] = strtoull(rest, &rest, 10);
	ret->parent = (pid_t)fields[4];
	ret->flags = fields[9];
	ret->start_ticks = fields[22];
	ret->virtual_bytes = fields[23];
	return 0;
}

int process_read_stat(const struct process *process, struct process_stat *ret)
{
	return read_stat(process, "stat", ret);
}

int process_read_stat_of(pid_t pid, struct process_stat *ret)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	return read_stat(&(struct process){.pid = pid, .dir = AT_FDCWD}, path, ret);
}

pid_t process_parent_of(pid_t pid)
{
	struct process_stat stat;

	process_read_stat_of(pid, &stat);
	return stat.parent;
}

char process_thread_state(const struct process *process, uint32_t tid)
{
	cleanup_free char *path = xasprintf("task/%" PRIu32 "/stat", tid);
	struct process_stat stat;

	read_stat(process, path, &stat);
	return stat.state;
}
