#include "base/outdir.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"

static int report(const struct outdir *dir, int error)
{
	if (error == -ENOSPC || error == -EDQUOT)
		return log_error(error,
				 "output directory %s is full (%s); free space or choose another "
				 "with -o",
				 dir->path, strerror(-error));
	return log_error(error,
			 "%s cannot write to output directory %s: %s; choose another with -o",
			 dir->owner->name, dir->path, strerror(-error));
}

static int create_and_open(const char *path)
{
	cleanup_free char *prefix = xstrdup(path);
	int refusal = 0;

	for (char *end = prefix; *end;) {
		end = strchrnul(end + 1, '/');

		char separator = *end;

		*end = '\0';
		if (mkdir(prefix, 0777) && errno != EEXIST && !refusal)
			refusal = -errno;
		*end = separator;
	}

	int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (fd >= 0)
		return fd;
	return refusal && errno == ENOENT ? refusal : -errno;
}

static int try_writing(const struct outdir *dir)
{
	struct outfile trial;
	int error = outfile_create(&trial, dir);

	if (error)
		return error;
	error = io_try_writing(trial.fd);
	outfile_discard(&trial, dir);
	return error ? report(dir, error) : 0;
}

int outdir_adopt(struct outdir *dir, int fd, const char *path, const struct user *owner)
{
	*dir = (struct outdir){.fd = fd, .path = xstrdup(path), .owner = owner};

	int error = fd < 0 ? report(dir, fd) : try_writing(dir);

	if (error)
		outdir_close(dir);
	return error;
}

int outdir_open(struct outdir *dir, const char *path, const struct user *owner)
{
	int fd = user_enter_files(owner);

	if (!fd) {
		fd = create_and_open(path);
		user_leave_files(owner);
	}
	return outdir_adopt(dir, fd, path, owner);
}

void outdir_close(struct outdir *dir)
{
	fd_close(&dir->fd);
	free(dir->path);
	dir->path = NULL;
}

char *outdir_path_of(const struct outdir *dir, const char *name)
{
	return xasprintf("%s%s%s", dir->path, ends_with(dir->path, "/") ? "" : "/", name);
}

int outdir_check_name(const struct outdir *dir, const char *name)
{
	cleanup_free char *path = outdir_path_of(dir, name);
	struct stat file = {0}, parent = {0};
	int error = user_enter_files(dir->owner);

	if (!error &&
	    (fstat(dir->fd, &parent) || fstatat(dir->fd, name, &file, AT_SYMLINK_NOFOLLOW)))
		error = -errno;
	user_leave_files(dir->owner);
	if (error == -ENOENT)
		return 0;
	if (error)
		return log_error(error, "cannot write %s: %s; choose another name", path,
				 strerror(-error));
	if (!S_ISREG(file.st_mode))
		return log_error(-EEXIST,
				 "%s exists and is not a regular file; choose another name", path);

	uid_t uid = dir->owner->uid;

	if ((parent.st_mode & S_ISVTX) && uid != 0 && uid != file.st_uid && uid != parent.st_uid)
		return log_error(-EPERM, "%s belongs to another user; choose another name", path);
	return 0;
}

bool outdir_has(const struct outdir *dir, const char *name)
{
	bool has = !user_enter_files(dir->owner) &&
		   !fstatat(dir->fd, name, &(struct stat){0}, AT_SYMLINK_NOFOLLOW);

	user_leave_files(dir->owner);
	return has;
}

static int create(struct outfile *file, const struct outdir *dir, bool linked)
{
	int error = user_enter_files(dir->owner);

	if (error)
		return error;
	snprintf(file->temporary, sizeof(file->temporary), ".profbpf-%d-%" PRIx64, getpid(),
		 clock_wall_ns());
	file->linked = linked;
	file->fd = openat(dir->fd, linked ? file->temporary : ".",
			  (linked ? O_CREAT | O_EXCL : O_TMPFILE) | O_RDWR | O_CLOEXEC, 0666);
	error = file->fd < 0 ? -errno : 0;
	user_leave_files(dir->owner);
	return error;
}

int outfile_create_nameless(struct outfile *file, const struct outdir *dir)
{
	return create(file, dir, false);
}

/* A nameless file leaves nothing behind a kill. NFS and a few others have none. */
int outfile_create(struct outfile *file, const struct outdir *dir)
{
	int error = outfile_create_nameless(file, dir);

	if (error == -EOPNOTSUPP)
		error = create(file, dir, true);
	return error ? report(dir, error) : 0;
}

static int give_name(struct outfile *file, int dir, const char *name)
{
	char path[FD_PATH_SIZE];

	if (!file->linked &&
	    linkat(AT_FDCWD, io_fd_path(file->fd, path), dir, file->temporary, AT_SYMLINK_FOLLOW))
		return -errno;
	file->linked = true;
	/* A network filesystem may hold back a write error until now. */
	if (close(fd_take(&file->fd)) || renameat(dir, file->temporary, dir, name))
		return -errno;
	file->linked = false;
	return 0;
}

int outfile_commit(struct outfile *file, const struct outdir *dir, const char *name)
{
	int error = user_enter_files(dir->owner);

	if (!error)
		error = give_name(file, dir->fd, name);
	user_leave_files(dir->owner);
	outfile_discard(file, dir);
	return error ? report(dir, error) : 0;
}

void outfile_discard(struct outfile *file, const struct outdir *dir)
{
	fd_close(&file->fd);
	if (file->linked && !user_enter_files(dir->owner)) {
		unlinkat(dir->fd, file->temporary, 0);
		user_leave_files(dir->owner);
	}
	file->linked = false;
}
