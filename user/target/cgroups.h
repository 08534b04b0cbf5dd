/* What the text of /proc/PID/cgroup says of a process, under cgroup v1 or v2. */
#pragma once

#include "target/process.h"

/* "" if it is gone. The caller frees it, like the results below. */
char *cgroups_read(const struct process *process);

/* Whether one of its cgroups is that one, or lies below it. */
bool cgroups_lie_under(const char *cgroups, const char *path);

/* Each gives NULL for none. */
char *cgroups_slurm_job(const char *cgroups);
char *cgroups_pod_uid(const char *cgroups);
char *cgroups_container(const char *cgroups);

/* Of the nearest cgroup whose quota has applied: 0 if none has, and -1 if it cannot be read. */
int64_t cgroups_throttled_ns(const char *cgroups);
