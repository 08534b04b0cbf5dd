#include "target/cgroups.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/io.h"

#define MAX_FILE_BYTES 65536
#define HEX "0123456789abcdef"
#define POD_UID_LENGTH 36
#define CONTAINER_ID_LENGTH 64
#define SHORT_CONTAINER_ID 12
#define ROOT "/sys/fs/cgroup"

char *cgroups_read(const struct process *process)
{
	char *text = NULL;

	return io_read_file(process->dir, "cgroup", MAX_FILE_BYTES, &text, NULL) ? xstrdup("")
										 : text;
}

bool cgroups_lie_under(const char *cgroups, const char *path)
{
	size_t length = strlen(path);

	while (length && path[length - 1] == '/')
		length--;
	for (const char *at = cgroups; (at = strstr(at, ":/")); at = strchrnul(at, '\n')) {
		if (strncmp(at + 1, path, length) == 0 && strchr("/\n", at[1 + length]))
			return true;
	}
	return false;
}

/* As in /slurm/uid_1000/job_42/step_0, or /system.slice/slurmstepd.scope/job_42/step_0. */
char *cgroups_slurm_job(const char *cgroups)
{
	const char *slurm = strstr(cgroups, "slurm"), *job = slurm ? strstr(slurm, "/job_") : NULL;
	size_t digits = job ? strspn(job + strlen("/job_"), "0123456789") : 0;

	return digits ? xasprintf("%.*s", (int)digits, job + strlen("/job_")) : NULL;
}

/* As in /kubepods/burstable/podUID, or kubepods-burstable-podUID.slice, which has '_' for '-'. */
char *cgroups_pod_uid(const char *cgroups)
{
	for (const char *at = strstr(cgroups, "kubepods"); at && (at = strstr(at + 1, "pod"));) {
		if (strspn(at + strlen("pod"), HEX "-_") != POD_UID_LENGTH)
			continue;

		char *uid = xasprintf("%.*s", POD_UID_LENGTH, at + strlen("pod"));

		for (char *underscore; (underscore = strchr(uid, '_'));)
			*underscore = '-';
		return uid;
	}
	return NULL;
}

/* Docker, containerd, CRI-O and Podman all put its id into the cgroup's name. */
char *cgroups_container(const char *cgroups)
{
	for (const char *at = cgroups; *at; at += max_u64(1, strspn(at, HEX))) {
		if (strspn(at, HEX) == CONTAINER_ID_LENGTH)
			return xasprintf("%.*s", SHORT_CONTAINER_ID, at);
	}
	return NULL;
}

static int64_t value_in(const char *stat, const char *key)
{
	const char *found = strstr(stat, key);

	return found ? strtoll(found + strlen(key), NULL, 10) : 0;
}

/* Each is the mark of a line in /proc/PID/cgroup, and where that hierarchy is mounted. */
typedef const char *const hierarchy[2];

/* In the controller's own hierarchy if there is one, or else in the unified one, which is last. */
static char *directory_of(const char *cgroups, const hierarchy *choices)
{
	for (; **choices; choices++) {
		const char *line = strstr(cgroups, (*choices)[0]);
		const char *path = line ? line + strlen((*choices)[0]) : NULL;

		if (path && !starts_with(path, "/..")) /* outside our cgroup namespace */
			return xasprintf(ROOT "%s%.*s", (*choices)[1], (int)strcspn(path, "\n"),
					 path);
	}
	return NULL;
}

/* NULL if it cannot be read. */
static char *read_in(const char *directory, const char *name)
{
	cleanup_free char *path = xasprintf("%s/%s", directory, name);
	char *text = NULL;

	return io_read_file(AT_FDCWD, path, MAX_FILE_BYTES, &text, NULL) ? NULL : text;
}

int64_t cgroups_throttled_ns(const char *cgroups)
{
	static const hierarchy CPU[] = {{":cpu,cpuacct:", "/cpu"},
					{":cpuacct,cpu:", "/cpu"},
					{":cpu:", "/cpu"},
					{"0::", ""},
					{NULL, NULL}};
	cleanup_free char *directory = directory_of(cgroups, CPU);
	int64_t result = -1;

	for (; directory && starts_with(directory, ROOT); *strrchr(directory, '/') = 0) {
		cleanup_free char *stat = read_in(directory, "cpu.stat");

		if (!stat)
			continue;
		if (value_in(stat, "nr_periods "))
			return value_in(stat, "throttled_time ") +
			       value_in(stat, "throttled_usec ") * (int64_t)NS_PER_US;
		result = 0;
	}
	return result;
}
