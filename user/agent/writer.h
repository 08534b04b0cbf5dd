/* Writes a thread's records into shared memory. Nothing here locks, waits or calls the kernel. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "agent/clock.h"
#include "agent/seats.h"
#include "agent_records.h"

#define ALWAYS_INLINE inline __attribute__((always_inline))

/* The kernel zeroes it in a forked child, which thereby has no session. */
struct session {
	uint32_t id; /* 0: none */
	uint32_t wanted;
	struct tensor_layout tensors;
	struct counter_rate counter;
	struct agent_memory *memory;
	struct python_layout python;
	struct seats seats;
};

extern struct session *session __attribute__((visibility("hidden")));

static inline uint32_t session_id(void)
{
	return __atomic_load_n(&session->id, __ATOMIC_ACQUIRE);
}

/* One thread's. Starts zeroed. */
struct writer {
	struct agent_chunk *chunk;
	uint32_t used;
	uint32_t session; /* that the chunk belongs to */
	uint64_t latest_ns;
	struct clock_reading clock;
};

void hook(enum agent_call call, uintptr_t argument);

/* Changes to a fresh chunk. Returns false, and counts a loss, if there is none. */
bool writer_renew(struct writer *writer);
void writer_close(struct writer *writer);

static inline size_t writer_room(const struct writer *writer)
{
	return sizeof(writer->chunk->bytes) - writer->used;
}

static ALWAYS_INLINE bool writer_has_room(const struct writer *writer, size_t size)
{
	return writer->chunk && writer->session == session_id() && writer_room(writer) >= size;
}

static ALWAYS_INLINE bool writer_reserve(struct writer *writer, size_t size)
{
	return writer_has_room(writer, size) || writer_renew(writer);
}

/* profbpf orders a thread's chunks by time, so no two of its records have the same. */
static ALWAYS_INLINE void writer_commit(struct writer *writer, struct agent_record record)
{
	uint64_t time_ns = clock_read(&writer->clock, &session->counter);
	struct agent_chunk *chunk = writer->chunk;
	uint32_t used = writer->used + record.size;
	uint8_t *place = chunk->bytes + writer->used;

	record.time_ns = writer->latest_ns =
		time_ns > writer->latest_ns ? time_ns : writer->latest_ns + 1;
	writer->used = used;
	*(struct agent_record *)place = record;
	__atomic_store_n(&chunk->state, (uint64_t)writer->session << 32 | used, __ATOMIC_RELEASE);
	__builtin_prefetch(place + 512, 1);
}
