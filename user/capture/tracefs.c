/*
 * One perf event per site would take minutes to close, as each waits for a grace period. An event
 * in uprobe_events may be defined many times over, though, and then has all those sites.
 *
 * Definitions are system-wide. A killed profbpf loses its breakpoints with its descriptors, but
 * the definitions stay. So each event's group has a random number, and its owner holds a lock on
 * that byte of uprobe_events: an unlocked group is stale, whatever namespace it came from.
 */
#include "capture/tracefs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/syscall.h>

#include "base/child.h"
#include "base/io.h"
#include "base/vec.h"

#define GROUP_PREFIX "profbpf_"
#define EVENT_FORMAT GROUP_PREFIX "%" PRIx64 "/hit"
#define MAX_DEFINITIONS_BYTES (256U << 20)

/* From linux/mount.h, which clashes with some versions of libc's header. */
#define MOUNT_CLOEXEC 1
#define MOUNT_CREATE 6

struct tracefs_event {
	uint64_t number;
	int definitions;
	int perf;
};

/* Where tracefs is not mounted, a mount that is attached nowhere changes nothing for others. */
static int open_root(void)
{
	if (access("/sys/kernel/tracing/uprobe_events", W_OK) == 0)
		return open("/sys/kernel/tracing", O_PATH | O_CLOEXEC);

	cleanup_fd int context = (int)syscall(SYS_fsopen, "tracefs", MOUNT_CLOEXEC);

	if (context < 0 || syscall(SYS_fsconfig, context, MOUNT_CREATE, NULL, NULL, 0))
		return -1;
	return (int)syscall(SYS_fsmount, context, MOUNT_CLOEXEC, 0);
}

/* Never O_TRUNC, which would delete everybody's events. */
static int open_definitions(int root)
{
	return root < 0 ? -1 : openat(root, "uprobe_events", O_RDWR | O_APPEND | O_CLOEXEC);
}

static int lock_number(int definitions, uint64_t number)
{
	struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)number, .l_len = 1};

	return fcntl(definitions, F_OFD_SETLK, &lock) ? -errno : 0;
}

static void undefine(int definitions, uint64_t number)
{
	dprintf(definitions, "-:" EVENT_FORMAT "\n", number);
}

static int define(struct tracefs_event *event, int library, const uint64_t *offsets, size_t count)
{
	char path[FD_PATH_SIZE];

	if (getrandom(&event->number, sizeof(event->number), 0) < 0)
		return -errno;
	event->number >>= 2; /* a valid file offset */

	int error = lock_number(event->definitions, event->number);

	for (size_t i = 0; i < count && !error; i++) {
		if (dprintf(event->definitions, "p:" EVENT_FORMAT " %s:0x%" PRIx64 "\n",
			    event->number, io_fd_path(library, path), offsets[i]) < 0)
			error = -errno;
	}
	return error;
}

static int enable(struct tracefs_event *event, int root, int program, pid_t pid)
{
	cleanup_free char *path = xasprintf("events/" EVENT_FORMAT "/id", event->number),
			  *id = NULL;
	int error = io_read_file(root, path, 64, &id, NULL);

	if (error)
		return error;

	struct perf_event_attr attributes = {
		.type = PERF_TYPE_TRACEPOINT,
		.size = sizeof(attributes),
		.config = strtoull(id, NULL, 10),
	};

	event->perf =
		(int)syscall(SYS_perf_event_open, &attributes, pid, -1, -1, PERF_FLAG_FD_CLOEXEC);
	return event->perf < 0 || ioctl(event->perf, PERF_EVENT_IOC_SET_BPF, program) ? -errno : 0;
}

int tracefs_attach(int program, int library, pid_t pid, const uint64_t *offsets, size_t count,
		   struct tracefs_event **ret)
{
	struct tracefs_event *event = xcalloc(1, sizeof(*event));
	cleanup_fd int root = open_root();

	event->perf = -1;
	event->definitions = open_definitions(root);

	int error = event->definitions < 0 ? -errno : define(event, library, offsets, count);

	if (!error)
		error = enable(event, root, program, pid);
	if (error)
		tracefs_detach(&event);
	*ret = event;
	return error;
}

void tracefs_detach(struct tracefs_event **event)
{
	if (!*event)
		return;
	fd_close(&(*event)->perf);
	child_await_closing(); /* a copy keeps the event enabled, and its definition busy */
	if ((*event)->definitions >= 0)
		undefine((*event)->definitions, (*event)->number);
	fd_close(&(*event)->definitions);
	free(*event);
	*event = NULL;
}

int tracefs_remove_stale_events(void)
{
	cleanup_fd int root = open_root(), definitions = open_definitions(root);
	cleanup_free char *text = NULL;
	uint64_t previous = 0;

	if (definitions < 0)
		return -errno;

	int error = io_read_all(definitions, MAX_DEFINITIONS_BYTES, &text, NULL);

	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		if (!starts_with(line, "p:" GROUP_PREFIX))
			continue;

		uint64_t number = strtoull(line + strlen("p:" GROUP_PREFIX), NULL, 16);

		if (number != previous && !lock_number(definitions, number))
			undefine(definitions, number);
		previous = number;
	}
	return error;
}
