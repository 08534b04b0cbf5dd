/* The loader's end of the ring in ring_layout.h. */
#pragma once

#include "base/util.h"
#include "records.h"
#include "ring_layout.h"

typedef void record_handler(void *context, const struct rec_header *record);

struct ring_reader {
	struct ring *ring;
	size_t capacity;
	uint64_t tail;
	record_handler *handler; /* a record lasts only until it returns */
	void *context;
};

/* Maps the ring, for a reader whose capacity and handler are set. */
int ring_reader_open(struct ring_reader *reader, int fd);
void ring_reader_close(struct ring_reader *reader);

/*
 * Hands over the records that are there now, and no more if they keep coming. Returns false if
 * some are left: behind one that is still being written, or because `deadline_ns` has passed.
 */
bool ring_reader_drain(struct ring_reader *reader, uint64_t deadline_ns);
