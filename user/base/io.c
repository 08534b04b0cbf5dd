#include "base/io.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "base/log.h"

#define CRAMPED_BYTES (256U << 20)

int io_write(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = write(fd, (const char *)data + done, size - done);

		if (count < 0)
			return -errno;
		done += (size_t)count;
	}
	return 0;
}

int io_write_at(int fd, const void *data, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t count =
			pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done));

		if (count < 0)
			return -errno;
		done += (size_t)count;
	}
	return 0;
}

int io_read_at(int fd, void *data, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = pread(fd, (char *)data + done, size - done, (off_t)(offset + done));

		if (count <= 0)
			return count < 0 ? -errno : -EIO;
		done += (size_t)count;
	}
	return 0;
}

int io_read_all(int fd, size_t limit, char **text, size_t *length)
{
	cleanup_free char *buffer = NULL;
	size_t size = 0, capacity = 0;
	ssize_t count;

	do {
		if (size + 1 >= capacity) {
			capacity = capacity ? 2 * capacity : 4096;
			buffer = xreallocarray(buffer, capacity, 1);
		}
		count = pread(fd, buffer + size, capacity - size - 1, (off_t)size);
		if (count < 0 && errno == ESPIPE)
			count = read(fd, buffer + size, capacity - size - 1);
		if (count < 0)
			return -errno;
		size += (size_t)count;
		if (size > limit)
			return -EFBIG;
	} while (count > 0);

	buffer[size] = '\0';
	*text = buffer;
	buffer = NULL;
	if (length)
		*length = size;
	return 0;
}

int io_read_file(int dir, const char *path, size_t limit, char **text, size_t *length)
{
	cleanup_fd int fd = openat(dir, path, O_RDONLY | O_CLOEXEC);

	return fd < 0 ? -errno : io_read_all(fd, limit, text, length);
}

void io_list_directory(int dir, bool with_hidden, messages *names)
{
	cleanup_free struct dirent **entries = NULL;
	int count = scandirat(dir, ".", &entries, NULL, versionsort);

	for (int i = 0; i < count; free(entries[i++])) {
		const char *name = entries[i]->d_name;

		if (name[0] != '.' ||
		    (with_hidden && strcmp(name, ".") != 0 && strcmp(name, "..") != 0))
			vec_push(names, xstrdup(name));
	}
}

int io_stat_cached(int fd, unsigned mask, struct statx *ret)
{
	return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, mask, ret) ? -errno : 0;
}

int io_reopen(int fd, int flags)
{
	char path[FD_PATH_SIZE];
	int reopened = open(io_fd_path(fd, path), flags | O_CLOEXEC);

	return reopened < 0 ? -errno : reopened;
}

bool io_is_same_file(const char *path, const char *other)
{
	struct stat first, second;

	return path && other && !stat(path, &first) && !stat(other, &second) &&
	       first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

int io_try_writing(int fd)
{
	return -posix_fallocate(fd, 0, 1U << 20);
}

void io_release(int fd, uint64_t from, uint64_t to)
{
	if (from < to)
		fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)from,
			  (off_t)(to - from));
}

void io_release_if_cramped(int fd, uint64_t from, uint64_t to)
{
	struct statvfs disk;

	if (from < to && !fstatvfs(fd, &disk) && disk.f_bavail * disk.f_frsize < CRAMPED_BYTES)
		io_release(fd, from, to);
}

const char *io_scratch_directory(void)
{
	const char *directory = getenv("TMPDIR");

	return directory && *directory ? directory : "/var/tmp";
}

int io_open_scratch(void)
{
	cleanup_free char *path = xasprintf("%s/profbpf-XXXXXX", io_scratch_directory());
	int fd = mkostemp(path, O_CLOEXEC);

	if (fd < 0)
		return log_error(-errno,
				 "cannot create a scratch file in %s: %m; set TMPDIR to a writable "
				 "directory",
				 io_scratch_directory());
	unlink(path);
	return fd;
}

const char *io_fd_path(int fd, char path[FD_PATH_SIZE])
{
	snprintf(path, FD_PATH_SIZE, "/proc/self/fd/%d", fd);
	return path;
}

int io_report_scratch(int error)
{
	return log_error(
		error, "cannot sort the events in %s: %s; set TMPDIR to a directory with more room",
		io_scratch_directory(), strerror(-error));
}

int io_open_beneath(int dir, const char *path, int flags)
{
	struct open_how how = {.flags = (uint64_t)(flags | O_PATH | O_CLOEXEC),
			       .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS};
	int fd = (int)syscall(SYS_openat2, dir, path, &how, sizeof(how));

	return fd < 0 ? -errno : fd;
}
