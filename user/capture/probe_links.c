#include "capture/probe_links.h"

#include <errno.h>

#include "base/child.h"
#include "capture/tracefs.h"
#include "capture/uprobe_multi.h"

#if defined(__x86_64__)
static const uint8_t BREAKPOINT[] = {0xcc};
#elif defined(__aarch64__)
static const uint8_t BREAKPOINT[] = {0xa0, 0x00, 0x20, 0xd4};
#endif

#define SITES_READ_BACK 16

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

int probe_links_add(struct probe_links *links, const uint64_t *offsets, size_t count)
{
	struct probe_link link = {.fd = -1};
	int file = links->library->fd;
	pid_t pid = links->process->pid;
	int result =
		links->method == UPROBES_MULTI
			? link.fd = uprobe_multi_attach(links->program, file, pid, offsets, count)
			: tracefs_attach(links->program, file, pid, offsets, count, &link.event);

	if (result < 0)
		return result;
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
