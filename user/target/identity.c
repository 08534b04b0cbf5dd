#include "target/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <sys/stat.h>
#include <zlib.h>

#include "base/io.h"
#include "base/text.h"
#include "target/cgroups.h"
#include "target/job.h"
#include "target/mappings.h"

#define MAX_TEXT_BYTES 128
#define CPU_SECONDS 5
#define MAX_VERSION_FILE 65536
#define VERSION_CHARACTERS "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.+-_"

static char *tame(const char *text)
{
	return text ? text_printable(text, strnlen(text, MAX_TEXT_BYTES)) : NULL;
}

static bool is_loopback(const char *address)
{
	return starts_with(address, "127.") || starts_with(address, "localhost") ||
	       starts_with(address, "0.0.0.0") || starts_with(address, "[::");
}

/* Where the ranks meet. A loopback address means something else in each network namespace. */
static char *meeting_place(const struct job *job, const struct process *process)
{
	const char *address = job_getenv(job, "MASTER_ADDR"),
		   *port = job_getenv(job, "MASTER_PORT");
	const char *method = job->init_method ? job->init_method : "";
	cleanup_free char *given =
		starts_with(method, "tcp://") && strrchr(method, ':') > method + 6
			? xstrdup(method + strlen("tcp://"))
			: NULL;
	char host[HOST_NAME_MAX + 1] = "";
	struct stat network = {0};

	/* Any user may see a job's id, so it does not show the path. */
	if (starts_with(method, "file://"))
		return xasprintf("file-%08lx", crc32_z(0, (const Bytef *)method, strlen(method)));
	if (given) {
		address = given;
		port = strrchr(given, ':') + 1;
		*strrchr(given, ':') = '\0';
	}
	if (address && !is_loopback(address))
		return xasprintf("%.100s:%.8s", address, port ? port : "");
	gethostname(host, sizeof(host) - 1);
	fstatat(process->dir, "ns/net", &network, 0);
	if (!port && job->source == RANK_FROM_GROUP && job_count(job, "RANK") < 0)
		return xasprintf("%s-%d", host, process_parent_of(process->pid));
	return xasprintf("%s-%lu:%.8s", host, (unsigned long)network.st_ino, port ? port : "");
}

static void read_job(struct identity *identity, const struct process *process)
{
	cleanup(job_free) struct job job;

	job_read(&job, process);

	cleanup_free char *slurm = cgroups_slurm_job(identity->cgroups),
			  *pod_uid = cgroups_pod_uid(identity->cgroups),
			  *place = meeting_place(&job, process);
	const char *id = slurm ? slurm : job_id(&job), *step = job_getenv(&job, "SLURM_STEP_ID");
	const char *pod = job_getenv(&job, "POD_NAME"), *host = job_getenv(&job, "HOSTNAME"),
		   *choice = job_getenv(&job, OPT_OUT_VARIABLE);
	bool has_peers = job.rank >= 0 && job.world_size > 1;

	if (id && strcmp(id, "none") == 0) /* torchrun's default */
		id = NULL;
	identity->job_id = tame(id ? id : has_peers ? place : NO_JOB);
	identity->rank = job_shown_rank(&job);
	identity->world_size = job.world_size;
	if (has_peers)
		identity->group = xasprintf("%s %.16s %s %ld", identity->job_id, step ? step : "",
					    place, job.world_size);
	identity->pod = pod_uid ? tame(pod ? pod : host ? host : pod_uid) : NULL;
	identity->opts_out = choice && strcmp(choice, "0") != 0;
	identity->is_known = job.environment.is_known;
	identity->is_worker = job.is_worker;
}

int identity_read(struct identity *identity, const struct process *process)
{
	long uid = process_thread_status(process, process->pid, "Uid");

	*identity = (struct identity){.uid = (uid_t)uid, .rank = -1, .world_size = -1};
	if (uid < 0)
		return -ESRCH;

	const struct passwd *entry = getpwuid(identity->uid);

	identity->user = entry ? tame(entry->pw_name) : xasprintf("%ld", uid);
	identity->cgroups = cgroups_read(process);
	identity->container = cgroups_container(identity->cgroups);
	identity->job_id = xstrdup("");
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
static char *find_version(const struct process *process)
{
	cleanup(mappings_free) struct mappings mappings;

	mappings_read(process, &mappings);
	vec_for_each (mapping, &mappings.list) {
		const char *module = strstr(mapping->path, "/torch/_C.");

		if (!module || !ends_with(module, ".so"))
			continue;

		cleanup_free char *path = xasprintf("%.*s/torch/version.py",
						    (int)(module - mapping->path), mapping->path);

		return version_in(process, path);
	}
	return NULL;
}

struct inspection {
	const struct identity *known;
	const struct process *process;
};

/* The reply begins with this. The job's id, its group, the pod and torch's version follow. */
struct inspected {
	long rank, world_size;
	bool opts_out, is_known, is_worker;
};

#define INSPECTED_TEXTS(identity)                                                                  \
	{                                                                                          \
		&(identity)->job_id, &(identity)->group, &(identity)->pod,                         \
			&(identity)->torch_version                                                 \
	}

static int inspect(void *context, int reply)
{
	const struct inspection *inspection = context;
	struct identity found = {.cgroups = inspection->known->cgroups};
	char **const texts[] = INSPECTED_TEXTS(&found);

	read_job(&found, inspection->process);
	if (!inspection->known->torch_version)
		found.torch_version = find_version(inspection->process);

	int error = io_write(reply,
			     &(struct inspected){found.rank, found.world_size, found.opts_out,
						 found.is_known, found.is_worker},
			     sizeof(struct inspected));

	for (size_t i = 0; i < ARRAY_SIZE(texts) && !error; i++) {
		const char *text = *texts[i] ? *texts[i] : "";

		error = io_write(reply, text, strlen(text) + 1);
	}
	return error;
}

int identity_start_inspection(struct child *child, const struct identity *identity,
			      const struct process *process)
{
	return child_start(child,
			   &(struct child_job){.run = inspect,
					       .context = &(struct inspection){identity, process},
					       .keep = &process->dir,
					       .keep_count = 1,
					       .cpu_seconds = CPU_SECONDS,
					       .stays_root = true,
					       .gives_way = true,
					       .defers_messages = true,
					       .task = "reading a trainer's environment"});
}

int identity_finish_inspection(struct child *child, struct identity *identity)
{
	char **const texts[] = INSPECTED_TEXTS(identity);
	cleanup_free char *reply = NULL;
	struct inspected found;
	size_t length, at = sizeof(found);
	int error = child_finish(child, false, &reply, &length);

	if (error || length < sizeof(found))
		return error ? error : -EIO;
	memcpy(&found, reply, sizeof(found));
	if (!found.is_known && identity->is_known) /* as when it is exiting */
		return -EIO;
	identity->rank = found.rank;
	identity->world_size = found.world_size;
	identity->opts_out = found.opts_out;
	identity->is_known = found.is_known;
	identity->is_worker = found.is_worker;
	for (size_t i = 0; i < ARRAY_SIZE(texts) && at < length;
	     i++, at += strlen(reply + at) + 1) {
		if (!reply[at])
			continue;
		free(*texts[i]);
		*texts[i] = xstrdup(reply + at);
	}
	return 0;
}
