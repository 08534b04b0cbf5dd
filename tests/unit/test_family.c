#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "target/family.h"
#include "unit.h"

/* Enough for the kernel's list to take several reads. */
#define CROWD 1500

static struct process self;
static pid_t crowd[CROWD];
static atomic_bool is_thinned;
static sem_t has_forked, may_end;

static pid_t fork_sleeper(void)
{
	pid_t pid = fork();

	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		execlp("sleep", "sleep", "600", NULL);
		_exit(1);
	}
	return pid;
}

static void reap(pid_t pid)
{
	if (pid > 0) {
		kill(pid, SIGKILL);
		waitpid(pid, NULL, 0);
	}
}

static bool is_listed(const pid_list *pids, pid_t wanted)
{
	vec_for_each (pid, pids) {
		if (*pid == wanted)
			return true;
	}
	return false;
}

static void *fork_and_stay(void *pid)
{
	*(pid_t *)pid = fork_sleeper();
	sem_post(&has_forked);
	sem_wait(&may_end);
	return NULL;
}

TEST(every_threads_children_are_appended_as_a_search_finds_them)
{
	pid_list listed = {0}, searched = {0};
	pid_t of_thread;
	pthread_t thread;

	family_list_children(&self, &listed);
	assert_int_equal(listed.count, 0);
	assert_int_equal(pthread_create(&thread, NULL, fork_and_stay, &of_thread), 0);
	sem_wait(&has_forked);

	pid_t of_main = fork_sleeper();

	vec_push(&listed, 1);
	family_list_children(&self, &listed);
	family_search_children(&self, &searched);
	reap(of_thread);
	reap(of_main);
	sem_post(&may_end);
	pthread_join(thread, NULL);
	assert_int_equal(listed.count, 3);
	assert_int_equal(searched.count, 2);
	assert_true(is_listed(&listed, of_thread) && is_listed(&listed, of_main));
	assert_memory_equal(listed.items + 1, searched.items, 2 * sizeof(pid_t));
	vec_free(&listed);
	vec_free(&searched);
}

static void *reap_every_other(void *unused)
{
	for (size_t i = 0; i < CROWD; i += 2)
		reap(crowd[i]);
	is_thinned = true;
	return unused;
}

TEST(no_child_is_skipped_while_others_end)
{
	size_t skipped = 0;
	pthread_t thread;

	for (size_t i = 0; i < CROWD; i++)
		crowd[i] = fork_sleeper();
	assert_int_equal(pthread_create(&thread, NULL, reap_every_other, NULL), 0);
	do {
		pid_list listed = {0};

		family_list_children(&self, &listed);
		for (size_t i = 1; i < CROWD; i += 2)
			skipped += !is_listed(&listed, crowd[i]);
		vec_free(&listed);
	} while (!is_thinned);
	pthread_join(thread, NULL);
	for (size_t i = 1; i < CROWD; i += 2)
		reap(crowd[i]);
	assert_int_equal(skipped, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_threads_children_are_appended_as_a_search_finds_them),
		cmocka_unit_test(no_child_is_skipped_while_others_end),
	};

	sem_init(&has_forked, 0, 0);
	sem_init(&may_end, 0, 0);
	return process_open(&self, getpid()) || cmocka_run_group_tests(tests, NULL, NULL);
}
