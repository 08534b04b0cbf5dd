/*
 * A process's environment as it is now. /proc/PID/environ shows only the memory in which it began:
 * that lacks what the process has set since, and setproctitle writes over it.
 */
#pragma once

#include "target/mappings.h"
#include "target/process.h"

/* A zeroed one is empty. */
struct environment {
	char *entries; /* each is NAME=VALUE and a NUL; the first of a name counts */
	size_t size;
	bool is_known; /* false if variables may be missing */
};

/*
 * Gives libc's variables, followed by those that the process began with and has removed since. The
 * process's memory should be open.
 */
void environment_read(struct environment *environment, const struct process *process,
		      const struct mappings *mappings);
void environment_free(struct environment *environment);

/* NULL if the variable is unset or empty. */
const char *environment_get(const struct environment *environment, const char *name);
