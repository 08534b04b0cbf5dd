/*
 * The ring from the BPF programs to the loader. The kernel's own takes a lock and waits for its
 * stores at each record, which was a third of what profbpf added to a hit.
 *
 * A writer adds its record's size to `used`, and takes it off again if that shows no room. Then it
 * adds the size to `head`, which gives it a place of its own. It sets RING_READY last. The loader
 * reads in order, zeroes what it has read, and only then takes that off `used`.
 */
#pragma once

#include <linux/types.h>

#define RING_BYTES (16U << 20)
#define WATCH_RING_BYTES (128U << 10)

/* A record that begins near the end runs on past it, and as much at the start is skipped. */
#define RING_LARGEST_RECORD (12U << 10)

/* In the first 32 bits of a record, above its kind. */
#define RING_READY 0x80000000U

struct ring {
	__u64 used;
	__u64 head;
	__u8 rest_of_cache_line[48];
	__u8 bytes[];
};

#define RING_MAP_BYTES(capacity) (sizeof(struct ring) + (capacity) + RING_LARGEST_RECORD)

static inline __u64 ring_room_for(__u64 size)
{
	return (size + 7) & ~7ULL;
}
