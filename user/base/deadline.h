/*
 * Bounds calls that another process can hold up. Reading a process's memory, or some of its files
 * in /proc, waits for its locks and for the file systems that it has mapped. If one of those is a
 * hung FUSE or NFS mount, only SIGKILL ends the wait. A service that watches many jobs therefore
 * makes such calls on a second thread, and leaves that thread behind if it does not come back.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Switches this on for the calling thread. Other threads and forked children make plain calls. */
void deadline_enforce(void);
bool deadline_is_enforced(void);

/*
 * Calls `work`, and returns whether it finished in time. If it did not, the caller must forget
 * `context`, which is given to `release` later. While a call about `owner` is outstanding, further
 * ones fail at once.
 */
bool deadline_run(pid_t owner, void (*work)(void *context), void (*release)(void *context),
		  void *context);
