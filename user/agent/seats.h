/*
 * Finds a thread's state without a call: pthread_getspecific() is a seventh of what a callback adds
 * to a bare one. A seat serves the first thread that comes to it and no other, not even a later one
 * at the same address. The threads that train come early and stay; the rest make the call.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "agent/pages.h"

#define SEAT_COUNT 64

/* Starts zeroed, and must be zeroed in a forked child, which reuses its parent's stacks. */
struct seats {
	struct seat {
		void *owner; /* a thread pointer */
		void *state;
	} all[SEAT_COUNT];
};

static inline struct seat *seats_choose(struct seats *seats)
{
	return &seats->all[(uintptr_t)__builtin_thread_pointer() / SMALLEST_PAGE % SEAT_COUNT];
}

static inline bool seat_is_ours(const struct seat *seat)
{
	return __atomic_load_n(&seat->owner, __ATOMIC_RELAXED) == __builtin_thread_pointer();
}

/* NULL if the calling thread has no seat. */
static inline void *seats_find(struct seats *seats)
{
	const struct seat *seat = seats_choose(seats);

	return seat_is_ours(seat) ? seat->state : NULL;
}

static inline void seats_take(struct seats *seats, void *state)
{
	struct seat *seat = seats_choose(seats);
	void *nobody = NULL;

	if (__atomic_compare_exchange_n(&seat->owner, &nobody, __builtin_thread_pointer(), false,
					__ATOMIC_RELAXED, __ATOMIC_RELAXED))
		seat->state = state;
}

static inline void seats_leave(struct seats *seats)
{
	struct seat *seat = seats_choose(seats);

	if (seat_is_ours(seat))
		seat->state = NULL;
}
