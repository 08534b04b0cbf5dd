/*
 * Sees the blocks that torch's default CPU allocator hands out, at a fraction of a probe's cost.
 * Calls to these must not overlap each other, or a fork.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Once torch is loaded. `on_block` will run on the thread that has allocated. */
void allocator_find(void *library, void (*on_block)(const void *address, size_t bytes));

/* Whether it was found, is the one in use, and is watched by no other agent. */
bool allocator_is_free_to_watch(void);

bool allocator_watch(void);

/* Allocations that are under way are still reported after it. */
void allocator_unwatch(void);
