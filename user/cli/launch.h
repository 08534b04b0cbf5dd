/* The command of `record -- COMMAND`. profbpf starts it, and never signals it. */
#pragma once

#include "base/user.h"
#include "cli/events.h"

/* A zeroed one has started nothing. */
struct launch {
	pid_t pid; /* 0 once it has ended */
	const char *name;
	int status;
};

/* Each reports a failure. */
int launch_start(struct launch *launch, char **command, const struct user *user,
		 const struct events *events);

/* Returns the pid that loaded torch: the command's own, or a descendant's. */
pid_t launch_find_trainer(struct launch *launch, struct events *events);

/* Waits for the command to end, as a shell would, unless profbpf itself is told to end. */
void launch_wait(struct launch *launch, struct events *events);
