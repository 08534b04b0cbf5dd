#include "output/wandb.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/log.h"
#include "base/program.h"
#include "base/text.h"

/* The trainer keeps this open for as long as the run lasts. */
#define LOG_FILE "/logs/debug.log"

/* torch_trace_handler() fails if its directory exists, so that one is never made. */
#define THEIR_DIRECTORY "pytorch_traces"
#define OUR_DIRECTORY "profbpf_traces"

/* As a forked process of the trainer's would. Only the service's log tells its address. */
static const char ANNOUNCE[] =
	"import json, os, signal, sys\n"
	"signal.alarm(120)\n"
	"sys.excepthook = lambda kind, error, _: print('wandb:', error, file=sys.stderr)\n"
	"run, name, path = sys.argv[1:]\n"
	"facts = {}\n"
	"for line in open(run + '/logs/debug-core.log').read(8192).splitlines()[:3]:\n"
	"    facts.update(json.loads(line))\n"
	"os.environ.update(WANDB_SILENT='true', WANDB_CONSOLE='off', "
	"WANDB_ERROR_REPORTING='false')\n"
	"from wandb.sdk.lib.service.service_token import UnixServiceToken\n"
	"UnixServiceToken(parent_pid=facts['pid'], path=facts['addr']['Name']).save_to_env()\n"
	"import wandb\n"
	"attached = wandb._attach(name)\n"
	"attached.save(path, base_path=run + '/files', policy='now')\n"
	"attached.status()\n";

/* No file of a live run names its project, so the command searches the user's for the id. */
#define UPLOAD_BY_API                                                                              \
	"python -c 'import sys, wandb; api = wandb.Api(); [run] = [run for p in api.projects() "   \
	"for run in api.runs(f\"{p.entity}/{p.name}\", {\"name\": sys.argv[1]})]; "                \
	"run.upload_file(*sys.argv[2:])'"

static bool is_same_file(int dir, const char *path, int other_dir, const char *other_path)
{
	struct stat a, b;

	return !fstatat(dir, path, &a, 0) && !fstatat(other_dir, other_path, &b, 0) &&
	       a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* NULL if it holds no run's log open. The caller frees it. */
static char *find_run(const struct process *process)
{
	DIR *files = fdopendir(openat(process->dir, "fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	char *found = NULL;

	for (const struct dirent *entry; files && !found && (entry = readdir(files));) {
		char path[PATH_MAX] = "";

		if (readlinkat(dirfd(files), entry->d_name, path, sizeof(path) - 1) < 0 ||
		    !ends_with(path, LOG_FILE))
			continue;
		path[strlen(path) - strlen(LOG_FILE)] = '\0';
		if (starts_with(basename(path), "run-") ||
		    starts_with(basename(path), "offline-run-"))
			found = xstrdup(path);
	}
	if (files)
		closedir(files);
	return found;
}

/* With the owner's rights. No link is followed, as the trainer could have put it there. */
static int open_traces(int root, const char *run, const char **ret_name)
{
	cleanup_free char *path = xasprintf("%s/files", run);
	cleanup_fd int files = io_open_beneath(root, path, O_DIRECTORY);

	*ret_name = OUR_DIRECTORY;
	if (files < 0)
		return fd_take(&files);

	int theirs = io_open_beneath(files, THEIR_DIRECTORY, O_DIRECTORY);

	if (theirs >= 0) {
		*ret_name = THEIR_DIRECTORY;
		return theirs;
	}
	if (mkdirat(files, OUR_DIRECTORY, 0777) && errno != EEXIST)
		return -errno;
	return io_open_beneath(files, OUR_DIRECTORY, O_DIRECTORY);
}

static void learn_client(struct wandb_run *run, const struct process *process)
{
	char path[PATH_MAX] = "";

	job_read(&run->job, process);

	run->working_dir =
		xstrdup(readlinkat(process->dir, "cwd", path, sizeof(path) - 1) < 0 ? "/" : path);
	run->is_contained =
		!is_same_file(process->dir, "ns/mnt", AT_FDCWD, "/proc/self/ns/mnt") ||
		!is_same_file(process->dir, "ns/user", AT_FDCWD, "/proc/self/ns/user") ||
		!is_same_file(process->dir, "root", AT_FDCWD, "/");
}

int wandb_open(struct wandb_run *run, const struct process *process, struct outdir *dir)
{
	cleanup_fd int root = openat(process->dir, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
	long uid = process_thread_status(process, process->pid, "Uid"),
	     gid = process_thread_status(process, process->pid, "Gid");
	const char *name = OUR_DIRECTORY;

	run->path = root < 0 || uid < 0 || gid < 0 ? NULL : find_run(process);
	if (!run->path)
		return -ENOENT;
	run->is_offline = starts_with(basename(run->path), "offline-");
	user_init_other(&run->owner, (uid_t)uid, (gid_t)gid);
	learn_client(run, process);

	int fd = user_enter_files(&run->owner);

	if (!fd)
		fd = open_traces(root, run->path, &name);
	user_leave_files(&run->owner);

	cleanup_free char *outside = xasprintf("/proc/%d/root", process->pid);
	cleanup_free char *path =
		xasprintf("%s%s/files/%s", run->is_contained ? outside : "", run->path, name);

	if (fd == -ELOOP)
		return log_error(
			-EPERM,
			"%s leads through a symbolic link, which is not followed; use -o DIR",
			path);
	return outdir_adopt(dir, fd, path, &run->owner) ? -EIO : 0;
}

void wandb_close(struct wandb_run *run)
{
	free(run->path);
	free(run->working_dir);
	user_deinit(&run->owner);
	job_free(&run->job);
	*run = (struct wandb_run){0};
}

/* The directory is [offline-]run-<date>_<time>-<id>. */
static const char *run_id(const struct wandb_run *run)
{
	const char *dash = strchr(strstr(basename(run->path), "run-") + strlen("run-"), '-');

	return dash ? dash + 1 : "";
}

/* NULL if it succeeded, or else why not. The caller frees it. */
static char *announce(const struct wandb_run *run, char *path)
{
	const struct environment *environment = &run->job.environment;

	if (run->is_contained)
		return xstrdup("is in a container");
	if (chdir(run->working_dir))
		return xasprintf("has no directory to run in (%m)");
	clearenv();
	for (size_t at = 0; at < environment->size; at += strlen(environment->entries + at) + 1) {
		char *value = xstrdup(environment->entries + at), *name = strsep(&value, "=");

		setenv(name, value, false);
		free(name);
	}
	return program_run((char *[]){run->job.interpreter ? run->job.interpreter : "python3", "-c",
				      (char *)ANNOUNCE, run->path, (char *)run_id(run), path,
				      NULL});
}

int wandb_upload(const struct wandb_run *run, const char *path, int reply)
{
	cleanup_free char *inside =
		xstrdup(run->is_contained ? strstr(path, "/root") + strlen("/root") : path);
	cleanup_free char *failure = announce(run, inside);
	cleanup_free char *dir = text_quote_for_shell(run->path),
			  *file = text_quote_for_shell(inside),
			  *id = text_quote_for_shell(run_id(run));

	if (run->is_offline)
		log_notice(
			"the W&B run is offline; once it has ended, upload it with: wandb sync %s",
			dir);
	if (failure)
		log_warning("W&B has not been told of the file, as the trainer's wandb %s; as %s, "
			    "upload it with: " UPLOAD_BY_API " %s %s %s/files",
			    failure, run->owner.name, id, file, dir);
	if (failure || run->is_offline)
		return 0;

	cleanup_free char *place = xasprintf("handed to W&B run %s", run_id(run));

	return io_write(reply, place, strlen(place));
}
