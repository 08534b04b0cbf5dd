#include "capture/probe_links.h"

#include <errno.h>
#include <pthread.h>

#include "base/child.h"
#include "base/clock.h"
#include "capture/tracefs.h"
#include "capture/uprobe_multi.h"

#if defined(__x86_64__)
static const uint8_t BREAKPOINT[] = {0xcc};
#elif defined(__aarch64__)
static const uint8_t BREAKPOINT[] = {0xa0, 0x00, 0x20, 0xd4};
#endif

#define SITES_READ_BACK 16
#define LONG_REMOVAL_NS (10 * NS_PER_MS)
#define TURN_POLL_US 1000

/*
 * Threads that remove many probes at once fight for the kernel's locks at each site, and take three
 * times as long in all. So they take turns. One ends when its link's last breakpoint has gone, as
 * the rest of closing a link is waiting for grace periods.
 */
static struct {
	pthread_mutex_t lock;
	const struct probe_links *links; /* or NULL */
	uint64_t last_offset;
} turn = {.lock = PTHREAD_MUTEX_INITIALIZER};

/*
 * Probes go with a link's last descriptor, and a new child has a copy. The first wait spares it
 * the work. The second is for one that was forked in between.
 */
static void close_link(int *link)
{
	if (*link < 0)
		return;
	child_await_closing();
	fd_close(link);
	child_await_closing();
}

bool probe_links_has_breakpoint(const struct probe_links *links, uint64_t offset)
{
	uint8_t found[sizeof(BREAKPOINT)];

	return !process_read(links->process, library_address_of(links->library, offset), found,
			     sizeof(found)) &&
	       memcmp(found, BREAKPOINT, sizeof(found)) == 0;
}

static bool take_turn(const struct probe_links *links, const struct probe_link *link)
{
	pthread_mutex_lock(&turn.lock);

	bool is_free = !turn.links || !probe_links_has_breakpoint(turn.links, turn.last_offset);

	if (is_free) {
		turn.links = links;
		turn.last_offset = link->last_offset;
	}
	pthread_mutex_unlock(&turn.lock);
	return is_free;
}

static void close_in_turn(const struct probe_links *links, struct probe_link *link)
{
	while (!take_turn(links, link))
		usleep(TURN_POLL_US);
	close_link(&link->fd);
	pthread_mutex_lock(&turn.lock);
	if (turn.links == links)
		turn.links = NULL;
	pthread_mutex_unlock(&turn.lock);
}

int probe_links_add(struct probe_links *links, const uint64_t *offsets, size_t count)
{
	struct probe_link link = {.fd = -1, .last_offset = offsets[count - 1]};
	uint64_t began_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
	int file = links->library->fd;
	pid_t pid = links->process->pid;
	int result =
		links->method == UPROBES_MULTI
			? link.fd = uprobe_multi_attach(links->program, file, pid, offsets, count)
			: tracefs_attach(links->program, file, pid, offsets, count, &link.event);

	if (result < 0)
		return result;
	link.cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
	links->list[links->count++] = link;

	/* After an overlayfs copy-up, for one, attaching succeeds and changes another file's pages.
	 */
	for (size_t i = 0; i < count; i += count / SITES_READ_BACK + 1) {
		if (!probe_links_has_breakpoint(links, offsets[i]))
			return ERROR_NOT_IN_MEMORY;
	}
	return 0;
}

void probe_links_remove(struct probe_links *links, size_t kept)
{
	while (links->count > kept) {
		struct probe_link *link = &links->list[--links->count];

		if (link->cpu_ns > LONG_REMOVAL_NS && links->method == UPROBES_MULTI)
			close_in_turn(links, link);
		else
			close_link(&link->fd);
		tracefs_detach(&link->event);
	}
}

/*
 * Closing a link makes the kernel clear each site wherever no remaining link wants it. This one is
 * for our own pid: a second link for the trainer's would report each of its hits twice.
 */
void probe_links_sweep(const struct probe_links *links, const uint64_t *offsets, size_t count)
{
	int link =
		uprobe_multi_attach(links->program, links->library->fd, getpid(), offsets, count);

	close_link(&link);
}
