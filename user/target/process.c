#include "target/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>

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

int process_report(pid_t pid, int error)
{
	cleanup_free char *path = xasprintf("/proc/%d/status", pid), *status = NULL;
	const char *line = NULL;

	if (!io_read_file(AT_FDCWD, path, MAX_PROC_FILE, &status, NULL))
		line = strstr(status, "\nTgid:");

	long leader = line ? strtol(line + strlen("\nTgid:"), NULL, 10) : pid;

	if (leader != pid)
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

int process_read(const struct process *process, uint64_t address, void *data, size_t size)
{
	return io_read_at(process->memory, data, size, address);
}

int process_read_string(const struct process *process, uint64_t address, char *text, size_t size)
{
	ssize_t count = pread(process->memory, text, size, (off_t)address);

	return count > 0 && memchr(text, '\0', (size_t)count) ? 0 : -EIO;
}

char *process_program_name(const struct process *process)
{
	char path[PATH_MAX] = "";

	if (readlinkat(process->dir, "exe", path, sizeof(path) - 1) < 0)
		return xstrdup("");
	return xstrdup(basename(path));
}

char *process_getenv(const struct process *process, const char *variable)
{
	cleanup_free char *prefix = xasprintf("%s=", variable), *block = NULL;
	size_t length;

	if (io_read_file(process->dir, "environ", MAX_PROC_FILE, &block, &length))
		return NULL;
	for (const char *entry = block; entry < block + length; entry += strlen(entry) + 1) {
		if (starts_with(entry, prefix))
			return xstrdup(entry + strlen(prefix));
	}
	return NULL;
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

static pid_t parent_of(int proc, const char *pid)
{
	cleanup_free char *path = xasprintf("%s/stat", pid), *stat = NULL;

	if (io_read_file(proc, path, MAX_PROC_FILE, &stat, NULL))
		return 0;

	const char *after_name = strrchr(stat, ')'); /* "pid (name) S parent" */

	return after_name && strlen(after_name) > 4 ? (pid_t)strtol(after_name + 4, NULL, 10) : 0;
}

/* /proc/PID/task/TID/children would be quicker, but many kernels are built without it. */
void process_list_children(const struct process *process, pid_list *children)
{
	DIR *proc = opendir("/proc");

	if (!proc)
		return;
	for (const struct dirent *entry; (entry = readdir(proc));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0 && parent_of(dirfd(proc), entry->d_name) == process->pid)
			vec_push(children, pid);
	}
	closedir(proc);
}

/* A line of maps is "start-end perms offset device inode path". Returns the path if it is code. */
static const char *parse_code_mapping(char *line, struct code_mapping *mapping)
{
	mapping->start = strtoull(line, &line, 16);
	if (*line != '-')
		return NULL;
	mapping->end = strtoull(line + 1, &line, 16);
	if (strnlen(line, 6) < 6 || line[3] != 'x')
		return NULL;
	mapping->offset = strtoull(line + 6, &line, 16);
	return strchr(line, '/');
}

static int find_library(const struct process *process, const char *name, struct library *library)
{
	cleanup_free char *maps = NULL;
	int error = io_read_file(process->dir, "maps", MAX_PROC_FILE, &maps, NULL);

	*library = (struct library){.fd = -1};
	if (error)
		return error == -ENOENT ? -ESRCH : error;
	for (char *rest = maps, *line; (line = strsep(&rest, "\n"));) {
		struct code_mapping mapping;
		const char *path = parse_code_mapping(line, &mapping);

		if (!path || !starts_with(strrchr(path, '/') + 1, name))
			continue;
		if (!library->path)
			library->path = xstrdup(path);
		if (strcmp(path, library->path) == 0)
			vec_push(&library->code, mapping);
	}
	return library->code.count ? 0 : -ENOENT;
}

int process_has_library(const struct process *process, const char *name)
{
	cleanup(library_close) struct library library;
	int error = find_library(process, name, &library);

	return error == -ENOENT ? 0 : error ? error : 1;
}

/*
 * The path in maps may name another file by now, or a file in another mount namespace, and a
 * probe on the wrong file attaches and never fires. map_files leads to the mapped one.
 */
static int open_mapped_file(const struct process *process, const struct code_mapping *mapping)
{
	cleanup_free char *link =
		xasprintf("map_files/%" PRIx64 "-%" PRIx64, mapping->start, mapping->end);
	cleanup_fd int handle = openat(process->dir, link, O_PATH | O_CLOEXEC);
	char path[FD_PATH_SIZE];
	struct stat status;

	if (handle < 0 || fstat(handle, &status))
		return -errno;
	if (!S_ISREG(status.st_mode)) /* merely opening a device can have effects */
		return -ENOEXEC;

	int fd = open(io_fd_path(handle, path), O_RDONLY | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

int process_open_library(struct process *process, const char *name, struct library *ret)
{
	int error = find_library(process, name, ret);

	if (!error) {
		ret->fd = open_mapped_file(process, &ret->code.items[0]);
		error = ret->fd < 0 ? ret->fd : 0;
	}
	if (!error && process->memory < 0) {
		process->memory = openat(process->dir, "mem", O_RDONLY | O_CLOEXEC);
		error = process->memory < 0 ? -errno : 0;
	}
	if (error)
		library_close(ret);
	return error;
}

void library_close(struct library *library)
{
	fd_close(&library->fd);
	free(library->path);
	library->path = NULL;
	vec_free(&library->code);
}

uint64_t library_address_of(const struct library *library, uint64_t offset)
{
	vec_for_each (mapping, &library->code) {
		if (offset - mapping->offset < mapping->end - mapping->start)
			return mapping->start + (offset - mapping->offset);
	}
	return 0;
}

uint64_t library_offset_of(const struct library *library, uint64_t address)
{
	vec_for_each (mapping, &library->code) {
		if (address >= mapping->start && address < mapping->end)
			return mapping->offset + (address - mapping->start);
	}
	return 0;
}
