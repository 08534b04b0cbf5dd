/* The command of `record -- COMMAND`. profbpf starts it, and never signals it. */
#pragma once

#include "base/user.h"
#include "cli/events.h"
#include "target/process.h"

/* A zeroed one has started nothing. */
struct launch {
	pid_t pid; /* 0 once it has ended */
	const char *name;
	int status;
};

/* Each reports a failure. */
int launch_start(struct launch *launch, char **command, const struct user *user,
		 const struct events *events);

/*
 * Waits for the process that loads torch, which is the command or a descendant. A well-known
 * launcher is waited for until it has all its ranks, and so is any process if `needs_ranks`.
 */
int launch_find_trainer(struct launch *launch, struct events *events, bool needs_ranks, pid_t *ret);

/*
 * Waits for the command to end, as a shell would, unless profbpf itself is told to end. Returns its
 * exit status as a shell gives it, or 0 if it still runs.
 */
int launch_wait(struct launch *launch, struct events *events);
