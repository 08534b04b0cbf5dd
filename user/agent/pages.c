#include "agent/pages.h"

#include <errno.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define UNLIKELY_WORD 0x9e3779b9

/* A futex wait reads its word, and is a call that every seccomp filter allows. */
static bool kernel_can_read(uint64_t page)
{
	int saved_errno = errno;
	bool was_read = syscall(SYS_futex, page * SMALLEST_PAGE, FUTEX_WAIT_PRIVATE, UNLIKELY_WORD,
				&(struct timespec){0}) &&
			errno == EAGAIN;

	errno = saved_errno;
	return was_read;
}

/* The page's own, or else a free one. */
static uint64_t *slot_for(struct known_pages *known, uint64_t page)
{
	uint32_t at = pages_first_slot(page);

	while (known->slots[at] && known->slots[at] != page)
		at = (at + 1) % PAGE_SLOTS;
	return &known->slots[at];
}

bool pages_find_or_try(struct known_pages *known, uint64_t page)
{
	if (*slot_for(known, page))
		return true;
	if (!kernel_can_read(page))
		return false;
	if (known->count == MAX_KNOWN_PAGES)
		pages_forget(known);
	*slot_for(known, page) = page;
	known->count++;
	return true;
}

void pages_forget(struct known_pages *known)
{
	memset(known, 0, sizeof(*known));
}
