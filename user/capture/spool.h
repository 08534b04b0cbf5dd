/* An append-only scratch file of the records in recording.h, and its reader. */
#pragma once

#include "capture/recording.h"

#define SPOOL_BUFFER_BYTES (256U << 10)

struct spool {
	int fd;
	int error;	 /* of the first write that failed; later records are dropped */
	uint64_t stored; /* bytes in the file, all of them whole records */
	uint64_t stored_until_ns;
	uint64_t latest_ns;
	size_t buffered;
	char buffer[SPOOL_BUFFER_BYTES];
};

/* Each reports a failure. */
int spool_check_room(void);
int spool_open(struct spool *spool);
void spool_close(struct spool *spool);

/* Where the next record will go. */
static inline uint64_t spool_offset(const struct spool *spool)
{
	return spool->stored + spool->buffered;
}

/* Copies `record->size` bytes, a multiple of 8. */
void spool_append(struct spool *spool, const struct rec_header *record);
/* The same for a record in two parts. */
void spool_append_parts(struct spool *spool, const struct rec_header *head, size_t head_size,
			const void *tail, size_t tail_size);
void spool_append_span(struct spool *spool, struct spool_span span, const char *name,
		       const void *inputs, size_t input_bytes);
void spool_flush(struct spool *spool);

/* Gives the disk space before `offset` back. */
void spool_release(struct spool *spool, uint64_t offset);

typedef void spool_visitor(void *context, const struct rec_header *record);

/*
 * Visits the records from `offset` to `end` in the order they were written. Those before `spent`
 * are not needed again, and may be freed.
 */
int spool_read(int fd, uint64_t offset, uint64_t end, uint64_t spent, spool_visitor *visit,
	       void *context);
