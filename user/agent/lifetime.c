#include "agent/lifetime.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "agent/operators.h"
#include "agent/parking.h"
#include "agent/torch.h"

/* Holders need well under a millisecond. This bounds the wait for one that never returns. */
#define PATIENCE_S 2

/* What pthread_atfork() and atexit() call. Those two are not in the shared libc. */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *dso);
int __cxa_atexit(void (*function)(void *), void *argument, void *dso);

static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static bool exiting, uses_torch, child_is_clean;

bool lifetime_lock_with_patience(pthread_mutex_t *mutex)
{
	struct timespec until;

	clock_gettime(CLOCK_REALTIME, &until);
	until.tv_sec += PATIENCE_S;
	return pthread_mutex_timedlock(mutex, &until) == 0;
}

bool lifetime_lock(void)
{
	pthread_mutex_lock(&lock);
	if (!exiting)
		return true;
	pthread_mutex_unlock(&lock);
	return false;
}

/* It does nothing unless this thread holds the lock. */
void lifetime_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

/*
 * A thread whose list of callbacks is stale takes torch's lock at its next operator. In the child
 * that lock may have been left taken by some other thread, so the list is renewed beforehand.
 */
static void before_fork(void)
{
	if (!exiting)
		parking_before_fork();
	if (lifetime_lock_with_patience(&lock) && uses_torch && !exiting)
		torch_refresh_thread();
}

static void in_parent(void)
{
	lifetime_unlock();
	parking_in_parent();
}

static void in_new_child(void)
{
	parking_in_child();
	lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
	child_is_clean = false;
}

static void at_exit(void *unused)
{
	(void)unused;
	lifetime_lock_with_patience(&lock);
	exiting = true;
	lifetime_unlock();
}

bool lifetime_at_exit(void (*handler)(void *))
{
	return __cxa_atexit(handler, NULL, NULL) == 0;
}

bool lifetime_init(void)
{
	return __register_atfork(before_fork, in_parent, in_new_child, NULL) == 0 &&
	       lifetime_at_exit(at_exit);
}

/* Handlers run in reverse order, so this one comes before those objects' destructors. */
void lifetime_uses_torch(void)
{
	uses_torch = true;
	lifetime_at_exit(at_exit);
}

static void *clean_child(void *unused)
{
	if (lifetime_lock()) {
		operators_stop();
		lifetime_unlock();
	}
	return unused;
}

/* On a thread of its own: if torch's lock was left taken, only that thread waits. */
void lifetime_in_child(void)
{
	if (!__atomic_exchange_n(&child_is_clean, true, __ATOMIC_RELAXED))
		lifetime_start_thread(clean_child);
}

bool lifetime_start_thread(void *(*run)(void *))
{
	int saved_errno = errno;
	sigset_t all, before;
	pthread_t thread;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	bool started = pthread_create(&thread, NULL, run, NULL) == 0;

	if (started)
		pthread_detach(thread);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	errno = saved_errno;
	return started;
}
