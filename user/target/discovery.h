/* Which process is the trainer. */
#pragma once

#include "target/process.h"

/* The process itself if it has loaded torch, or else its nearest descendant that has; or 0. */
pid_t discovery_find_trainer(pid_t pid);

/* The same, leaving the process itself out. */
pid_t discovery_find_below(const struct process *parent);

/* Succeeds if the process has loaded torch; otherwise reports what to do instead. */
int discovery_require_torch(const struct process *process);
