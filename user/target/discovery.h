/* Which process is the trainer. */
#pragma once

#include "target/process.h"

/* The process itself if it has loaded torch, or else its nearest descendant that has; or 0. */
pid_t discovery_find_trainer(pid_t pid);

/* The same, leaving the process itself out. */
pid_t discovery_find_below(const struct process *parent);

/* Succeeds if the process has loaded torch; otherwise reports what to do instead. */
int discovery_require_torch(const struct process *process);

/*
 * Appends the trainers that it stands for: its descendants with torch and a RANK, or if it has no
 * torch itself, those with torch. None if it is a trainer itself. Returns whether it has torch.
 */
bool discovery_find_ranks(const struct process *launcher, pid_list *ranks);

/* Whether it is one of the well-known ones, which may not have started its ranks yet. */
bool discovery_is_launcher(const struct process *process);

/* Whether multiprocessing has started it as a new program: a spawned child, or the fork server. */
bool discovery_is_spawned(const struct process *process);
bool discovery_is_fork_server(const struct process *process); /* or a fork of it */

/* Whether it is one of the processes in which torch.compile compiles. */
bool discovery_is_helper(const struct process *process);

/* Appends the other ranks of its job that the same process has started, as the same user. */
void discovery_find_siblings(const struct process *rank, pid_list *siblings);
