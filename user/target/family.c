#include "target/family.h"

#include <dirent.h>
#include <fcntl.h>

#include "base/io.h"

#define MAX_LIST_BYTES (64U << 20)

void family_search_children(const struct process *parent, pid_list *children)
{
	DIR *proc = opendir("/proc");

	if (!proc)
		return;
	for (const struct dirent *entry; (entry = readdir(proc));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0 && process_parent_of(pid) == parent->pid)
			vec_push(children, pid);
	}
	closedir(proc);
}

/* Fails if a thread has ended meanwhile, or the kernel keeps no such lists. */
static bool read_lists(int tasks, const messages *threads, pid_list *children)
{
	vec_for_each (thread, threads) {
		cleanup_free char *path = xasprintf("%s/children", *thread), *text = NULL;

		if (io_read_file(tasks, path, MAX_LIST_BYTES, &text, NULL))
			return false;
		for (char *rest = text, *word; (word = strsep(&rest, " ")) && *word;)
			vec_push(children, (pid_t)strtol(word, NULL, 10));
	}
	return true;
}

static bool have_same_pids(const pid_list *a, const pid_list *b)
{
	return a->count == b->count &&
	       (!a->count || memcmp(a->items, b->items, a->count * sizeof(*a->items)) == 0);
}

/*
 * The kernel's lists may skip an entry, but only if one that they have shown goes away meanwhile.
 * A second reading would lack that one, or its thread.
 */
static bool read_steady_lists(const struct process *parent, pid_list *children)
{
	cleanup_fd int tasks = openat(parent->dir, "task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	cleanup(messages_free) messages threads = {0};
	pid_list again = {0};

	if (tasks >= 0)
		io_list_directory(tasks, false, &threads);

	bool is_steady = threads.count && read_lists(tasks, &threads, children) &&
			 read_lists(tasks, &threads, &again) && have_same_pids(children, &again);

	vec_free(&again);
	return is_steady;
}

static int compare_pids(const void *a, const void *b)
{
	return *(const pid_t *)a - *(const pid_t *)b;
}

void family_list_children(const struct process *parent, pid_list *children)
{
	pid_list listed = {0};

	if (!read_steady_lists(parent, &listed)) {
		family_search_children(parent, children);
	} else if (listed.count) {
		qsort(listed.items, listed.count, sizeof(*listed.items), compare_pids);
		vec_for_each (pid, &listed)
			vec_push(children, *pid);
	}
	vec_free(&listed);
}
