#include "base/deadline.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/vec.h"

#define PATIENCE_NS (500 * NS_PER_MS)
/* A hung mount holds up all of a job's processes, and the loop must not wait long for each. */
#define SHORT_PATIENCE_NS (50 * NS_PER_MS)
#define STACK_BYTES (256U << 10)

struct runner {
	pthread_t thread;
	sem_t asked, answered;
	pid_t owner;
	void (*work)(void *context); /* NULL tells the thread to end */
	void (*release)(void *context);
	void *context;
};

static __thread bool is_enforced;
static struct runner *idle;
static VEC(struct runner *) overdue;

static void stop_enforcing(void)
{
	is_enforced = false;
}

void deadline_enforce(void)
{
	is_enforced = true;
	pthread_atfork(NULL, NULL, stop_enforcing);
}

bool deadline_is_enforced(void)
{
	return is_enforced;
}

static void *serve_calls(void *context)
{
	struct runner *runner = context;

	for (;;) {
		while (sem_wait(&runner->asked))
			continue;
		if (!runner->work)
			return NULL;
		runner->work(runner->context);
		sem_post(&runner->answered);
	}
}

/* Returns NULL if no thread can be started. */
static struct runner *runner_create(void)
{
	struct runner *runner = xcalloc(1, sizeof(*runner));
	pthread_attr_t attributes;

	sem_init(&runner->asked, 0, 0);
	sem_init(&runner->answered, 0, 0);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	if (pthread_create(&runner->thread, &attributes, serve_calls, runner)) {
		free(runner);
		runner = NULL;
	}
	pthread_attr_destroy(&attributes);
	return runner;
}

static void runner_destroy(struct runner *runner)
{
	runner->work = NULL;
	sem_post(&runner->asked);
	pthread_join(runner->thread, NULL);
	free(runner);
}

/* Ends the threads that have come back, and returns whether one still waits for `owner`. */
static bool is_held_up_by(pid_t owner)
{
	bool is_held_up = false;

	for (size_t i = overdue.count; i-- > 0;) {
		struct runner *runner = overdue.items[i];

		if (sem_trywait(&runner->answered)) {
			is_held_up |= runner->owner == owner;
			continue;
		}
		runner->release(runner->context);
		runner_destroy(runner);
		vec_remove(&overdue, i);
	}
	return is_held_up;
}

static bool await_answer(struct runner *runner)
{
	uint64_t until_ns = clock_now_ns() + (overdue.count ? SHORT_PATIENCE_NS : PATIENCE_NS);
	struct timespec until = {(time_t)(until_ns / NS_PER_S), (long)(until_ns % NS_PER_S)};

	while (sem_clockwait(&runner->answered, CLOCK_MONOTONIC, &until)) {
		if (errno != EINTR)
			return false;
	}
	return true;
}

bool deadline_run(pid_t owner, void (*work)(void *context), void (*release)(void *context),
		  void *context)
{
	if (!is_enforced) {
		work(context);
		return true;
	}
	if (is_held_up_by(owner) || (!idle && !(idle = runner_create()))) {
		release(context);
		return false;
	}
	idle->owner = owner;
	idle->work = work;
	idle->release = release;
	idle->context = context;
	sem_post(&idle->asked);
	if (await_answer(idle))
		return true;
	log_info("pid %d cannot be read just now; it may be waiting for a hung mount", owner);
	vec_push(&overdue, idle);
	idle = NULL;
	return false;
}
