/*
 * /proc/PID/cgroup names a cgroup, and /proc/PID/mountinfo the part of the hierarchy that a mount
 * shows. Both are relative to the reader's cgroup namespace, so from a container they may begin
 * with "/..". A container that cannot see a trainer's cgroup can still follow /proc/PID/root into
 * the trainer's own mounts.
 */
#include "target/memory_limits.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/deadline.h"
#include "base/io.h"

#define MAX_FILE_BYTES (16U << 20)
/* PROC_CGROUP_INIT_INO, which is kernel ABI. */
#define INITIAL_CGROUP_NAMESPACE 0xeffffffbU
/* Version 1 has no word for "no limit", and gives a number beyond this one. */
#define NO_LIMIT (UINT64_C(1) << 62)
#define UP "/.."

/* Of version 2, and of version 1. */
static const struct memory_files {
	const char *limit, *usage, *reclaimable[3];
} MEMORY_FILES[] = {
	{"memory.max",
	 "memory.current",
	 {"\ninactive_file ", "\nactive_file ", "\nslab_reclaimable "}},
	{"memory.limit_in_bytes",
	 "memory.usage_in_bytes",
	 {"\ntotal_inactive_file ", "\ntotal_active_file ", "\ntotal_slab_reclaimable "}},
};

/* NULL if it cannot be read. The caller frees it. */
static char *read_text(int dir, const char *path)
{
	char *text = NULL;

	return io_read_file(dir, path, MAX_FILE_BYTES, &text, NULL) ? NULL : text;
}

static char *read_proc_file(pid_t pid, const char *name)
{
	cleanup_free char *path = xasprintf("/proc/%d/%s", pid, name);

	return read_text(AT_FDCWD, path);
}

static bool lists(const char *list, const char *word, const char *separators)
{
	cleanup_free char *copy = xstrdup(list ? list : "");

	for (char *rest = copy, *each; (each = strsep(&rest, separators));) {
		if (strcmp(each, word) == 0)
			return true;
	}
	return false;
}

/* Its path in the hierarchy that has the memory controller, or NULL. The caller frees it. */
static char *path_of(pid_t pid, bool *is_v1)
{
	cleanup_free char *text = read_proc_file(pid, "cgroup");
	const char *found = NULL;

	for (char *rest = text, *line; !*is_v1 && (line = strsep(&rest, "\n"));) {
		strsep(&line, ":");

		const char *controllers = strsep(&line, ":");

		*is_v1 = line && lists(controllers, "memory", ",");
		if (*is_v1 || (line && !*controllers))
			found = line;
	}
	return found ? xstrdup(found) : NULL;
}

/* Takes each leading "/.." off, and returns how many there were. The root becomes "". */
static int take_ups(const char **path)
{
	int count = 0;

	for (; starts_with(*path, UP) && strchr("/", (*path)[strlen(UP)]); count++)
		*path += strlen(UP);
	*path += strcmp(*path, "/") == 0;
	return count;
}

/* Where a mount begins above our namespace, the names on the way down to that are not known. */
static int open_by_search(const char *mount, int unknown_levels, const char *path, pid_t pid)
{
	struct text_buffer buffer;
	glob_t found = {0};
	int dir = -1;

	fputs(mount, text_buffer_open(&buffer));
	while (unknown_levels--)
		fputs("/*", buffer.stream);
	fputs(path, buffer.stream);

	cleanup_free char *pattern = text_buffer_close(&buffer), *member = xasprintf("%d", pid);

	glob(pattern, GLOB_NOESCAPE | GLOB_ONLYDIR, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc && dir < 0; i++) {
		dir = open(found.gl_pathv[i], O_PATH | O_DIRECTORY | O_CLOEXEC);

		cleanup_free char *members = read_text(dir, "cgroup.procs");

		if (!lists(members, member, "\n"))
			fd_close(&dir);
	}
	globfree(&found);
	return dir;
}

static int open_in_mount(const char *mount, const char *root, const char *path, pid_t pid)
{
	int root_ups = take_ups(&root), ups = take_ups(&path);

	if (root_ups > ups && !*root)
		return open_by_search(mount, root_ups - ups, path, pid);
	if (root_ups != ups || !starts_with(path, root) || !strchr("/", path[strlen(root)]))
		return -1;

	cleanup_free char *whole = xasprintf("%s%s", mount, path + strlen(root));

	return open(whole, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static void close_cgroups(struct memory_limits *limits)
{
	while (limits->count)
		fd_close(&limits->cgroups[--limits->count].dir);
}

/* Adds the directory, which it takes over, and those above it in the same mount. */
static void climb(struct memory_limits *limits, int dir)
{
	struct statfs filesystem;
	struct stat status;
	dev_t device = 0;

	while (limits->count < MAX_CGROUP_DEPTH && !fstatfs(dir, &filesystem) &&
	       filesystem.f_type == (limits->is_v1 ? CGROUP_SUPER_MAGIC : CGROUP2_SUPER_MAGIC) &&
	       !fstat(dir, &status) && (!device || status.st_dev == device)) {
		device = status.st_dev;
		limits->cgroups[limits->count++] = (struct memory_cgroup){dir, status.st_ino};
		dir = openat(dir, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
	}
	fd_close(&dir);
}

/* "id parent device root mountpoint options [tags] - type source options" */
static void look_in_mounts(struct memory_limits *best, pid_t viewer, const char *path, pid_t pid)
{
	cleanup_free char *mounts = read_proc_file(viewer, "mountinfo");

	for (char *rest = mounts, *line; (line = strsep(&rest, "\n"));) {
		const char *type = strstr(line, best->is_v1 ? " - cgroup " : " - cgroup2 ");
		struct memory_limits found = {.is_v1 = best->is_v1};
		char *fields[5];

		if (!type || (best->is_v1 && !lists(strrchr(type, ' ') + 1, "memory", ",")))
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
			fields[i] = strsep(&line, " ");

		cleanup_free char *mount = xasprintf("/proc/%d/root%s", viewer, fields[4]);

		climb(&found, open_in_mount(mount, fields[3], path, pid));
		if (found.count > best->count) {
			close_cgroups(best);
			*best = found;
		} else {
			close_cgroups(&found);
		}
	}
}

/* Each version has a file that tells its root from the other cgroups. */
static bool reach_the_root(const struct memory_limits *limits)
{
	return limits->count && !faccessat(limits->cgroups[limits->count - 1].dir,
					   limits->is_v1 ? "release_agent" : "cgroup.type", F_OK,
					   0) == limits->is_v1;
}

static bool is_the_root(const char *path)
{
	struct stat status;

	return strcmp(path, "/") == 0 && !stat("/proc/self/ns/cgroup", &status) &&
	       status.st_ino == INITIAL_CGROUP_NAMESPACE;
}

struct search {
	struct memory_limits limits; /* first, so that it can stand for the whole */
	pid_t pid, viewer;
};

static void search_mounts(void *context)
{
	struct search *search = context;
	struct memory_limits *limits = &search->limits;
	cleanup_free char *path = path_of(search->pid, &limits->is_v1);

	if (!path || is_the_root(path))
		return;
	look_in_mounts(limits, getpid(), path, search->pid);
	if (!reach_the_root(limits))
		look_in_mounts(limits, search->viewer, path, search->pid);
	limits->is_hidden = !limits->count;
}

static void release_search(void *context)
{
	close_cgroups(context);
	free(context);
}

/* The way to another process's mounts leads through its root directory, which may be hung. */
struct memory_limits *memory_limits_find(pid_t pid, pid_t viewer)
{
	struct search *search = xcalloc(1, sizeof(*search));

	*search = (struct search){.pid = pid, .viewer = viewer};
	if (!deadline_run(viewer, search_mounts, release_search, search)) {
		search = xcalloc(1, sizeof(*search));
		search->limits.is_hidden = true;
	}
	return &search->limits;
}

void memory_limits_destroy(struct memory_limits **limits)
{
	if (*limits)
		release_search(*limits);
	*limits = NULL;
}

bool memory_limits_have(const struct memory_limits *limits, uint64_t id)
{
	for (size_t i = 0; i < limits->count; i++) {
		if (limits->cgroups[i].id == id)
			return true;
	}
	return false;
}

static uint64_t value_in(const char *stat, const char *key, uint64_t otherwise)
{
	const char *found = stat ? strstr(stat, key) : NULL;

	return found ? strtoull(found + strlen(key), NULL, 10) : otherwise;
}

uint64_t memory_limits_room(const struct memory_limits *limits, size_t index)
{
	const struct memory_files *files = &MEMORY_FILES[limits->is_v1];
	int dir = limits->cgroups[index].dir;
	cleanup_free char *limit = read_text(dir, files->limit);
	uint64_t most = limit && !starts_with(limit, "max") ? strtoull(limit, NULL, 10) : NO_LIMIT;

	/* Version 1 also tells the lowest limit among the cgroups above that cannot be seen. */
	bool may_inherit = limits->is_v1 && index + 1 == limits->count && !reach_the_root(limits);

	if (most >= NO_LIMIT && !may_inherit)
		return UINT64_MAX;

	cleanup_free char *usage = read_text(dir, files->usage),
			  *stat = read_text(dir, "memory.stat");
	uint64_t used = value_in(usage, "", 0);

	if (may_inherit)
		most = value_in(stat, "\nhierarchical_memory_limit ", most);
	for (size_t i = 0; i < ARRAY_SIZE(files->reclaimable); i++)
		used -= min_u64(used, value_in(stat, files->reclaimable[i], 0));
	return most >= NO_LIMIT ? UINT64_MAX : most - min_u64(most, used);
}
