/* The pages that the kernel has found readable, so that it is asked about each only once. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SMALLEST_PAGE 4096

#define PAGE_SLOT_BITS 12
#define PAGE_SLOTS (1U << PAGE_SLOT_BITS)

/* One more than this, and all the others are forgotten. */
#define MAX_KNOWN_PAGES (PAGE_SLOTS / 2)

/*
 * One thread's. Starts zeroed. Pages whose slots collide are all kept: two that took turns in one
 * slot would cost every operator two system calls.
 */
struct known_pages {
	uint64_t slots[PAGE_SLOTS];
	uint32_t count;
};

static inline uint32_t pages_first_slot(uint64_t page)
{
	return (uint32_t)(page * 0x9e3779b97f4a7c15 >> (64 - PAGE_SLOT_BITS));
}

bool pages_find_or_try(struct known_pages *known, uint64_t page);

/* `page` is an address over SMALLEST_PAGE. */
static inline bool pages_is_readable(struct known_pages *known, uint64_t page)
{
	return page &&
	       (known->slots[pages_first_slot(page)] == page || pages_find_or_try(known, page));
}

void pages_forget(struct known_pages *known);
