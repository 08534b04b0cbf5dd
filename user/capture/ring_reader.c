#include "capture/ring_reader.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/clock.h"

/* Giving room back takes a cache line from the writers. */
#define RETURNS_PER_LAP 64

/* About a microsecond, which is enough for a writer that has not lost its CPU. */
#define LOOKS_AT_UNFINISHED 2000

int ring_reader_open(struct ring_reader *reader, int fd)
{
	size_t size = RING_MAP_BYTES(reader->capacity);
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED)
		return -errno;
	reader->ring = memory;
	/* Children drop root to handle others' data, and must not write here. */
	return madvise(memory, size, MADV_DONTFORK) ? -errno : 0;
}

void ring_reader_close(struct ring_reader *reader)
{
	if (reader->ring)
		munmap(reader->ring, RING_MAP_BYTES(reader->capacity));
	reader->ring = NULL;
}

static struct rec_header *next_record(const struct ring_reader *reader)
{
	void *place = reader->ring->bytes + (reader->tail & (reader->capacity - 1));

	for (int looks = 0; looks < LOOKS_AT_UNFINISHED; looks++) {
		uint32_t first = __atomic_load_n((uint32_t *)place, __ATOMIC_ACQUIRE);

		if (first & RING_READY) {
			first &= ~RING_READY;
			return memcpy(place, &first, sizeof(first));
		}
	}
	return NULL;
}

static void return_room(const struct ring_reader *reader, uint64_t *returned)
{
	__atomic_fetch_sub(&reader->ring->used, reader->tail - *returned, __ATOMIC_RELEASE);
	*returned = reader->tail;
}

bool ring_reader_drain(struct ring_reader *reader, uint64_t deadline_ns)
{
	uint64_t head = __atomic_load_n(&reader->ring->head, __ATOMIC_ACQUIRE);
	uint64_t returned = reader->tail;

	for (struct rec_header *record; reader->tail != head && (record = next_record(reader));) {
		size_t room = ring_room_for(record->size);

		reader->handler(reader->context, record);
		memset(record, 0, room);
		reader->tail += room;
		if (reader->tail - returned > reader->capacity / RETURNS_PER_LAP)
			return_room(reader, &returned);
		if (deadline_ns != NEVER && clock_now_ns() > deadline_ns)
			break;
	}
	return_room(reader, &returned);
	return reader->tail == head;
}
