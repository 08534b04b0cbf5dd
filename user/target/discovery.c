#include "target/discovery.h"

#include <errno.h>

#include "base/io.h"
#include "base/log.h"
#include "target/family.h"
#include "target/job.h"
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

/* A rank's own children, such as its DataLoader's workers, inherit its rank: it ends the search. */
static void find_below(const struct process *top, bool needs_rank, pid_list *found)
{
	pid_list queue = {0};

	family_list_children(top, &queue);
	for (size_t i = 0; i < queue.count && i < MAX_DESCENDANTS; i++) {
		cleanup(process_close) struct process process;

		if (process_open(&process, queue.items[i]))
			continue;
		if (process_has_library(&process, LIBTORCH) > 0 &&
		    (!needs_rank || has_rank(&process)))
			vec_push(found, process.pid);
		else
			family_list_children(&process, &queue);
	}
	vec_free(&queue);
}

pid_t discovery_find_below(const struct process *parent)
{
	pid_list found = {0};

	find_below(parent, false, &found);

	pid_t first = found.count ? found.items[0] : 0;

	vec_free(&found);
	return first;
}

bool discovery_find_ranks(const struct process *launcher, pid_list *ranks)
{
	bool has_torch = process_has_library(launcher, LIBTORCH) > 0;

	if (!has_torch || !has_rank(launcher))
		find_below(launcher, true, ranks);
	if (!has_torch && !ranks->count)
		find_below(launcher, false, ranks);
	return has_torch;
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

	if (io_read_file(process->dir, "cmdline", MAX_COMMAND_BYTES, &words, &length))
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

bool discovery_is_launcher(const struct process *process)
{
	return command_has(process, names_launcher) && !has_rank(process);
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
	return process_has_library(&process, LIBTORCH) > 0 ? pid : discovery_find_below(&process);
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
