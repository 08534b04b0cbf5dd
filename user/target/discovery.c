#include "target/discovery.h"

#include <errno.h>

#include "base/io.h"
#include "base/log.h"
#include "target/family.h"
#include "target/libraries.h"

#define MAX_DESCENDANTS 1024
#define MAX_COMMAND_BYTES (8U << 20)

/* Of a command that is not Python's, as in "uv run --frozen torchrun". */
#define LEADING_WORDS 5

static bool has_rank(const struct process *process)
{
	cleanup(job_free) struct job job;

	job_read(&job, process);
	return job_count(&job, "RANK") >= 0;
}

/* Returns false if it is gone, or is known by its name to be no trainer. */
static bool open_candidate(struct process *process, pid_t pid)
{
	return !process_open(process, pid) && strcmp(process->name, WORKER_NAME) != 0 &&
	       !discovery_is_helper(process);
}

void discovery_list_below(const struct process *parent, pid_list *pids)
{
	pid_list queue = {0};

	family_list_children(parent, &queue);
	for (size_t i = 0; i < queue.count && i < MAX_DESCENDANTS; i++) {
		cleanup(process_close) struct process process;

		if (!open_candidate(&process, queue.items[i]))
			continue;
		if (process_has_library(&process, LIBTORCH) > 0)
			vec_push(pids, process.pid);
		else
			family_list_children(&process, &queue);
	}
	vec_free(&queue);
}

struct search {
	job_list found;
	size_t examined;
	bool are_spawned;
};

/* Drops those from `from` on that fail the test, unless none passes. Returns whether any did. */
static bool keep_if_any(job_list *found, size_t from, const struct job *parent,
			bool (*test)(const struct job *job, const struct job *parent))
{
	bool has_any = false;

	for (size_t i = from; i < found->count; i++)
		has_any |= test(&found->items[i], parent);
	for (size_t i = found->count; has_any && i-- > from;) {
		if (!test(&found->items[i], parent)) {
			job_free(&found->items[i]);
			vec_remove(found, i);
		}
	}
	return has_any;
}

static void drop_from(job_list *found, size_t from)
{
	while (found->count > from)
		job_free(&found->items[--found->count]);
}

void job_list_free(job_list *jobs)
{
	drop_from(jobs, 0);
	vec_free(jobs);
}

static bool is_peer(const struct job *job, const struct job *parent)
{
	return job_is_shared(job, parent);
}

static bool is_ranked(const struct job *job, const struct job *parent)
{
	(void)parent;
	return job->rank >= 0;
}

/*
 * A child inherits its parent's variables, and a fork its group too, so a rank is the child's own
 * only if it is more certain than the parent's. A trainer may also have a helper with a group of
 * one, such as an inference engine.
 */
static bool has_own_rank(const struct job *job, const struct job *parent)
{
	return job->source > parent->source &&
	       (job->source != RANK_FROM_GROUP || job->world_size > 1 || parent->is_spawner);
}

static void search_below(struct search *search, const struct process *parent);

/* Adds what a process with torch stands for. */
/* NOLINTNEXTLINE(misc-no-recursion): MAX_DESCENDANTS bounds it */
static void search_from(struct search *search, const struct process *process)
{
	job_list *found = &search->found;
	size_t from = found->count;
	struct job job;

	job_read(&job, process);
	if (!job.is_worker)
		search_below(search, process);

	bool is_launcher = keep_if_any(found, from, &job, has_own_rank) ||
			   (job.is_spawner && found->count > from);

	search->are_spawned |= is_launcher && job.is_spawner;
	if (!is_launcher && !keep_if_any(found, from, &job, is_peer))
		drop_from(found, from);
	if (is_launcher || (job.is_worker && search->examined > 0))
		job_free(&job);
	else
		vec_push(found, job);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void search_below(struct search *search, const struct process *parent)
{
	pid_list pids = {0};

	discovery_list_below(parent, &pids);
	for (size_t i = 0; i < pids.count && search->examined++ < MAX_DESCENDANTS; i++) {
		cleanup(process_close) struct process child;

		if (!process_open(&child, pids.items[i]))
			search_from(search, &child);
	}
	vec_free(&pids);
}

static int compare_jobs(const void *first, const void *second)
{
	const struct job *a = first, *b = second;

	return a->rank != b->rank ? COMPARE(a->rank, b->rank) : COMPARE(a->pid, b->pid);
}

bool discovery_find_trainers(const struct process *process, job_list *ret)
{
	struct search search = {0};

	if (process_has_library(process, LIBTORCH) > 0) {
		search_from(&search, process);
	} else {
		search_below(&search, process);
		keep_if_any(&search.found, 0, NULL, is_ranked);
	}
	if (search.found.count)
		qsort(search.found.items, search.found.count, sizeof(struct job), compare_jobs);
	*ret = search.found;
	return search.are_spawned;
}

static const char *next_word(const char *word)
{
	return strchr(word, '\0') + 1;
}

/* The script, module or code that comes after the interpreter's own options; "" for none. */
static const char *python_program(const char *word, const char *end)
{
	while ((word = next_word(word)) < end && *word == '-') {
		const char *with_value = word[1] == '-' ? NULL : strpbrk(word, "cmWX");

		if (!with_value)
			continue;
		word = with_value[1] ? with_value + 1 : next_word(word);
		if (word >= end || *with_value == 'c' || *with_value == 'm')
			break;
	}
	return word < end ? word : "";
}

/* Whether what its command runs passes the test. A script's arguments do not count. */
static bool command_has(const struct process *process, bool (*test)(const char *word))
{
	cleanup_free char *words = NULL;
	size_t length;

	if (process_read_file(process, "cmdline", MAX_COMMAND_BYTES, &words, &length))
		return false;

	const char *word = words, *end = words + length;

	if (starts_with(basename(word), "python"))
		return test(python_program(word, end));
	for (int count = 0; count < LEADING_WORDS && word < end; count++, word = next_word(word)) {
		if (test(word))
			return true;
	}
	return false;
}

static bool names_launcher(const char *word)
{
	static const char *const NAMES[] = {"torchrun", "torch.distributed.run",
					    "torch.distributed.launch", "accelerate",
					    "accelerate.commands.launch"};

	for (size_t i = 0; i < ARRAY_SIZE(NAMES); i++) {
		if (strcmp(basename(word), NAMES[i]) == 0)
			return true;
	}
	return false;
}

bool discovery_names_launcher(const struct process *process)
{
	return command_has(process, names_launcher);
}

bool discovery_is_launcher(const struct process *process)
{
	return discovery_names_launcher(process) && !has_rank(process);
}

static bool starts_fork_server(const char *word)
{
	return strstr(word, "from multiprocessing.forkserver ");
}

bool discovery_is_fork_server(const struct process *process)
{
	return command_has(process, starts_fork_server);
}

static bool starts_spawned_child(const char *word)
{
	return strstr(word, "from multiprocessing.spawn ") || starts_fork_server(word);
}

bool discovery_is_spawned(const struct process *process)
{
	return command_has(process, starts_spawned_child);
}

static bool names_helper(const char *word)
{
	return strstr(word, "/_inductor/compile_worker/") ||
	       strcmp(basename(word), "torch_shm_manager") == 0;
}

bool discovery_is_helper(const struct process *process)
{
	return command_has(process, names_helper);
}

pid_t discovery_find_trainer(pid_t pid)
{
	cleanup(process_close) struct process process;

	if (process_open(&process, pid))
		return 0;
	if (process_has_library(&process, LIBTORCH) > 0)
		return pid;

	pid_list below = {0};

	discovery_list_below(&process, &below);
	pid = below.count ? below.items[0] : 0;
	vec_free(&below);
	return pid;
}

int discovery_require_torch(const struct process *process)
{
	int loaded = process_has_library(process, LIBTORCH);

	if (loaded)
		return loaded < 0 ? process_report(process->pid, loaded) : 0;

	return log_error(-ENOENT,
			 "pid %d (%s) is not a torch process (yet): it has not loaded " LIBTORCH
			 "; check the pid, or try again once it has imported torch",
			 process->pid, process->name);
}

void discovery_find_siblings(const struct process *rank, pid_list *siblings)
{
	cleanup(process_close) struct process parent;
	cleanup(job_free) struct job job;
	pid_list children = {0};

	job_read(&job, rank);
	if (!process_open(&parent, (pid_t)process_thread_status(rank, rank->pid, "PPid")) &&
	    job.rank >= 0)
		family_list_children(&parent, &children);
	vec_for_each (pid, &children) {
		cleanup(process_close) struct process child;
		cleanup(job_free) struct job other = {0};

		if (process_open(&child, *pid))
			continue;
		job_read(&other, &child);
		if (job_is_shared(&job, &other) &&
		    process_thread_status(&child, *pid, "Uid") ==
			    process_thread_status(rank, rank->pid, "Uid"))
			vec_push(siblings, *pid);
	}
	vec_free(&children);
}
