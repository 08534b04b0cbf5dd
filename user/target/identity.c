#include "target/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "target/cgroups.h"
#include "target/job.h"
#include "target/mappings.h"

#define MAX_TEXT_BYTES 128
#define MAX_VERSION_FILE 65536
#define VERSION_CHARACTERS "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.+-_"

static char *tame(const char *text)
{
	return text ? text_printable(text, strnlen(text, MAX_TEXT_BYTES)) : NULL;
}

/* Where the ranks meet. A loopback address means something else in each network namespace. */
static char *meeting_place(const struct job *job, const struct process *process)
{
	const char *address = job_getenv(job, "MASTER_ADDR"),
		   *port = job_getenv(job, "MASTER_PORT");
	char host[HOST_NAME_MAX + 1] = "";
	struct stat network = {0};

	if (address && !starts_with(address, "127.") && !starts_with(address, "localhost"))
		return xasprintf("%.100s:%.8s", address, port ? port : "");
	gethostname(host, sizeof(host) - 1);
	fstatat(process->dir, "ns/net", &network, 0);
	return xasprintf("%s-%lu:%.8s", host, (unsigned long)network.st_ino, port ? port : "");
}

static void read_job(struct identity *identity, const struct job *job,
		     const struct process *process)
{
	cleanup_free char *slurm = cgroups_slurm_job(identity->cgroups),
			  *place = meeting_place(job, process);
	const char *id = slurm ? slurm : job_id(job), *step = job_getenv(job, "SLURM_STEP_ID");
	bool has_peers = job->rank >= 0 && job->world_size > 1;

	if (id && strcmp(id, "none") == 0) /* torchrun's default */
		id = NULL;
	identity->job_id = tame(id ? id : has_peers ? place : NO_JOB);
	identity->rank = job->rank < 0 ? 0 : job->rank;
	identity->world_size = job->world_size;
	if (has_peers)
		identity->group = xasprintf("%s %.16s %s %ld", identity->job_id, step ? step : "",
					    place, job->world_size);
}

int identity_read(struct identity *identity, const struct process *process)
{
	long uid = process_thread_status(process, process->pid, "Uid");
	cleanup(job_free) struct job job = {0};

	*identity = (struct identity){.uid = (uid_t)uid};
	if (uid < 0)
		return -ESRCH;

	const struct passwd *entry = getpwuid(identity->uid);

	identity->user = entry ? tame(entry->pw_name) : xasprintf("%ld", uid);
	identity->cgroups = cgroups_read(process);
	identity->container = cgroups_container(identity->cgroups);
	job_read(&job, process);
	read_job(identity, &job, process);

	cleanup_free char *pod_uid = cgroups_pod_uid(identity->cgroups);
	const char *pod = job_getenv(&job, "POD_NAME"), *host = job_getenv(&job, "HOSTNAME"),
		   *choice = job_getenv(&job, OPT_OUT_VARIABLE);

	identity->pod = pod_uid ? tame(pod ? pod : host ? host : pod_uid) : NULL;
	identity->opts_out = choice && strcmp(choice, "0") != 0;
	return 0;
}

void identity_deinit(struct identity *identity)
{
	free(identity->user);
	free(identity->cgroups);
	free(identity->job_id);
	free(identity->group);
	free(identity->pod);
	free(identity->container);
	free(identity->torch_version);
	*identity = (struct identity){0};
}

/* The path is the process's choice, so nothing but a version number may come of it. */
static char *version_in(const struct process *process, const char *path)
{
	cleanup_fd int root = openat(process->dir, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
	cleanup_fd int handle = io_open_beneath(root, path, 0);
	cleanup_free char *text = NULL;
	char reopened[FD_PATH_SIZE];
	struct stat status;

	if (handle < 0 || fstat(handle, &status) || !S_ISREG(status.st_mode) ||
	    io_read_file(AT_FDCWD, io_fd_path(handle, reopened), MAX_VERSION_FILE, &text, NULL))
		return NULL;

	const char *line = strstr(text, "__version__ = ");
	const char *version = line ? strpbrk(line, "'\"") : NULL;
	size_t length = version ? strspn(version + 1, VERSION_CHARACTERS) : 0;

	return length && length < MAX_TEXT_BYTES ? xasprintf("%.*s", (int)length, version + 1)
						 : NULL;
}

/* A torch that was replaced on disk shows as "(deleted)", and the file there is another's. */
void identity_find_version(struct identity *identity, const struct process *process)
{
	cleanup(mappings_free) struct mappings mappings = {0};

	if (identity->torch_version || mappings_read(process->dir, &mappings))
		return;
	vec_for_each (mapping, &mappings.list) {
		const char *module = strstr(mapping->path, "/torch/_C.");

		if (!module || !ends_with(module, ".so"))
			continue;

		cleanup_free char *path = xasprintf("%.*s/torch/version.py",
						    (int)(module - mapping->path), mapping->path);

		identity->torch_version = version_in(process, path);
		return;
	}
}
