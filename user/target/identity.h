/*
 * Whose a process is. Only `uid` and `cgroups` are the kernel's word: the rest may come from the
 * process's environment and files, and is cut short and made printable.
 */
#pragma once

#include "target/process.h"

#define NO_JOB "local"
#define OPT_OUT_VARIABLE "PROFBPF_EXCLUDE"

struct identity {
	uid_t uid;
	char *user, *cgroups;
	char *job_id; /* the same on all of the job's nodes; NO_JOB for a process alone */
	char *group;  /* the same for the ranks of one run of it; NULL for a process alone */
	long rank, world_size;
	char *pod, *container, *torch_version; /* each may be NULL */
	bool opts_out;
};

/* Fails only if the process is gone. Needs a deinit either way. */
int identity_read(struct identity *identity, const struct process *process);
void identity_deinit(struct identity *identity);

/* A process that is still importing torch has none, so this may be tried again. */
void identity_find_version(struct identity *identity, const struct process *process);

static inline bool identity_shares_job(const struct identity *a, const struct identity *b)
{
	return a == b ||
	       (a->uid == b->uid && a->group && b->group && strcmp(a->group, b->group) == 0);
}
