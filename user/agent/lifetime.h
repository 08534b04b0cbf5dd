/*
 * Keeps the agent's changes to torch apart from the trainer's forks and its exit. A fork in the
 * middle of one leaves torch's lock taken in the child; at exit, torch's lists are destroyed.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* First of all, before there is a thread. */
bool lifetime_init(void);

/* Returns false, without the lock, if the process is exiting. */
bool lifetime_lock(void);
void lifetime_unlock(void);

/* Under the lock, once torch has made the static objects that the agent uses. */
void lifetime_uses_torch(void);

/* Handlers run in reverse order. */
bool lifetime_at_exit(void (*handler)(void *));

/* For a thread of the trainer, which must not wait long. Returns whether it has the lock. */
bool lifetime_lock_with_patience(pthread_mutex_t *mutex);

/* Takes the inherited callbacks out of a forked child. */
void lifetime_in_child(void);

/* With every signal blocked, so that none of the trainer's goes to it. */
bool lifetime_start_thread(void *(*run)(void *));
