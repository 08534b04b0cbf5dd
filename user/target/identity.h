/*
 * Whose a process is. Only `uid` and `cgroups` are the kernel's word: the rest may come from the
 * process's environment and files, and is cut short and made printable.
 */
#pragma once

#include "base/child.h"
#include "target/process.h"

#define NO_JOB "local"
#define OPT_OUT_VARIABLE "PROFBPF_EXCLUDE"

struct identity {
	uid_t uid;
	char *user, *cgroups;
	char *job_id; /* the same on all of the job's nodes; NO_JOB for a process alone; "" if
			 unknown */
	char *group;  /* the same for the ranks of one run of it; NULL for a process alone */
	long rank, world_size;		       /* -1 if unknown; a trainer alone is rank 0 */
	char *pod, *container, *torch_version; /* each may be NULL */
	bool opts_out;
	bool is_known;	/* its environment has been read, and so whether it opts out */
	bool is_worker; /* of a DataLoader */
};

/* Reads only the kernel's word. Fails only if the process is gone. Needs a deinit either way. */
int identity_read(struct identity *identity, const struct process *process);
void identity_deinit(struct identity *identity);

/*
 * Has a child read the rest, since that can wait for a hung mount. A process may set its variables
 * and join its group at any time, so this can be repeated. Reports a failure.
 */
int identity_start_inspection(struct child *child, const struct identity *identity,
			      const struct process *process);

/* -EAGAIN while the child runs. After any other failure the identity is as it was. */
int identity_finish_inspection(struct child *child, struct identity *identity);

static inline bool identity_shares_job(const struct identity *a, const struct identity *b)
{
	return a == b ||
	       (a->uid == b->uid && a->group && b->group && strcmp(a->group, b->group) == 0);
}
