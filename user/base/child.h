/*
 * Runs a function in a forked process that has given up root and every descriptor but those it
 * was handed. Whatever parses a target's bytes at length runs this way.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct user;

struct child_job {
	/* Writes its answer to `reply`. Returns 0, or a negative errno that it has reported. */
	int (*run)(void *context, int reply);
	void *context;
	/*
	 * Descriptors that stay open, beside stderr. The child opens a regular file for reading if
	 * its descriptor has O_PATH, so that only the child waits for a hung mount.
	 */
	const int *keep;
	size_t keep_count;
	unsigned cpu_seconds; /* 0: no limit */
	bool stays_root;      /* for work that needs it, and parses nothing at length */
	bool gives_way;	      /* for long work, which should not take a core from a trainer */
	bool defers_messages; /* until it has ended, so that a blocked stderr cannot hold it up */
	const struct user *user; /* in place of nobody, or NULL */
	const char *task;	 /* for messages: "reading libtorch" */
};

/* A zeroed child is idle. */
struct child {
	pid_t pid;
	int reply, said;
	const char *task;
};

int child_start(struct child *child, const struct child_job *job);

/* Waits until no new child has a copy of our descriptors. Any thread may call it. */
void child_await_closing(void);

/* Kills it if it still runs. One that a hung mount keeps from ending is reaped later. */
void child_stop(struct child *child);

static inline bool child_running(const struct child *child)
{
	return child->pid != 0;
}

/* It is not reaped, so its pid is still its own. */
bool child_has_ended(const struct child *child);

/*
 * Returns -EAGAIN while it runs, unless `block`. Otherwise the child is idle again, a failure has
 * been reported, and on success the caller frees *reply, which is untrusted and ends in a NUL.
 */
int child_finish(struct child *child, bool block, char **reply, size_t *length);
