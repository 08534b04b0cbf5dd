/* Which process is the trainer. */
#pragma once

#include "target/job.h"

typedef VEC(struct job) job_list;

void job_list_free(job_list *jobs);

/* The process itself if it has loaded torch, or else its nearest descendant that has; or 0. */
pid_t discovery_find_trainer(pid_t pid);

/* Succeeds if the process has loaded torch; otherwise reports what to do instead. */
int discovery_require_torch(const struct process *process);

/*
 * Gives the trainers that a process stands for: itself, the ranks that it has started, or both,
 * as under Lightning. There are none if neither it nor a descendant has loaded torch. Returns
 * whether they are known to belong together even if they have no ranks.
 */
bool discovery_find_trainers(const struct process *process, job_list *ret);

/* Appends its descendants that have torch, but no DataLoader's worker and no helper of torch's. */
void discovery_list_below(const struct process *parent, pid_list *pids);

/* Whether it is one of the well-known ones, which may not have started its ranks yet. */
bool discovery_is_launcher(const struct process *process);
bool discovery_names_launcher(const struct process *process); /* by its command alone */

/* Whether multiprocessing has started it as a new program: a spawned child, or the fork server. */
bool discovery_is_spawned(const struct process *process);
bool discovery_is_fork_server(const struct process *process); /* or a fork of it */

/* Whether it is one of the processes in which torch.compile compiles. */
bool discovery_is_helper(const struct process *process);

/* Appends the other ranks of its job that the same process has started, as the same user. */
void discovery_find_siblings(const struct process *rank, pid_list *siblings);
