#include "target/census.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>

#include "base/clock.h"
#include "target/libraries.h"

#define LONGEST_PAUSE_NS (60 * NS_PER_S)
#define AGE_PER_PAUSE 8
#define MAX_DEPTH 256

/* No libtorch is smaller. */
#define SMALLEST_BYTES (64U << 20)

struct sighting {
	pid_t pid;
	uint64_t inode; /* of its directory: a reused pid has another */
	uint64_t start_ticks, virtual_bytes;
	uint64_t due_ns;
	bool is_taken;
};

void census_deinit(struct census *census)
{
	vec_free(&census->roots);
	vec_free(&census->list);
	map_free(&census->by_pid);
}

int census_add_root(struct census *census, pid_t pid)
{
	cleanup(process_close) struct process process;
	struct process_stat stat = {0};
	int error = process_open(&process, pid);

	if (error || (error = process_read_stat(&process, &stat)))
		return process_report(pid, error);
	vec_push(&census->roots, (struct dated_pid){pid, stat.start_ticks});
	return 0;
}

static bool is_covered(const struct census *census, pid_t pid)
{
	struct process_stat stat;

	for (int depth = 0;
	     census->roots.count && depth < MAX_DEPTH && !process_read_stat_of(pid, &stat);
	     depth++, pid = stat.parent) {
		vec_for_each (root, &census->roots) {
			if (root->pid == pid && root->start_ticks == stat.start_ticks)
				return true;
		}
	}
	return !census->roots.count;
}

static uint64_t pause_for(const struct process_stat *stat)
{
	uint64_t born_ns = stat->start_ticks * (NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK));
	uint64_t now_ns = clock_read_ns(CLOCK_BOOTTIME);

	return min_u64((now_ns - min_u64(now_ns, born_ns)) / AGE_PER_PAUSE, LONGEST_PAUSE_NS);
}

/* Returns whether it is a new process with torch, which is then open. */
static bool examine(const struct census *census, struct sighting *seen, struct process *process,
		    struct process_stat *stat)
{
	if (process_read_stat_of(seen->pid, stat))
		return false;
	if (stat->start_ticks != seen->start_ticks)
		*seen = (struct sighting){seen->pid, seen->inode, .start_ticks = stat->start_ticks};
	seen->due_ns = clock_now_ns() + pause_for(stat);
	if (seen->is_taken || stat->virtual_bytes == seen->virtual_bytes)
		return false;
	seen->virtual_bytes = stat->virtual_bytes;
	if (stat->virtual_bytes < SMALLEST_BYTES || process_open(process, seen->pid))
		return false;
	/* It lived all through these, so they were all about the same process. */
	int has_torch = !process_read_stat(process, stat) &&
					stat->start_ticks == seen->start_ticks &&
					is_covered(census, seen->pid)
				? process_has_library(process, LIBTORCH)
				: 0;

	seen->is_taken = has_torch > 0 && !process_has_ended(process);
	if (has_torch == -ETIMEDOUT) /* so that it is looked at again */
		seen->virtual_bytes = 0;
	if (!seen->is_taken)
		process_close(process);
	return seen->is_taken;
}

void census_take(struct census *census,
		 void (*found)(void *context, struct process *process,
			       const struct process_stat *stat),
		 void *context)
{
	struct census next = {0};
	uint64_t now_ns = clock_now_ns();
	DIR *proc = opendir("/proc");

	if (!proc)
		return;
	for (const struct dirent *entry; (entry = readdir(proc));) {
		struct sighting seen = {.pid = (pid_t)strtol(entry->d_name, NULL, 10)};
		const uint64_t *index = map_find(&census->by_pid, (uint64_t)seen.pid);
		struct process process;
		struct process_stat stat;

		if (seen.pid <= 0)
			continue;
		if (index)
			seen = census->list.items[*index];

		bool is_due =
			seen.inode != entry->d_ino || (!seen.is_taken && now_ns >= seen.due_ns);

		seen.inode = entry->d_ino;
		if (is_due && examine(census, &seen, &process, &stat))
			found(context, &process, &stat);
		*map_at(&next.by_pid, (uint64_t)seen.pid) = next.list.count;
		vec_push(&next.list, seen);
	}
	closedir(proc);
	vec_free(&census->list);
	map_free(&census->by_pid);
	census->list = next.list;
	census->by_pid = next.by_pid;
}

void census_forget(struct census *census, pid_t pid)
{
	const uint64_t *index = map_find(&census->by_pid, (uint64_t)pid);

	if (index)
		census->list.items[*index] = (struct sighting){.pid = pid};
}
