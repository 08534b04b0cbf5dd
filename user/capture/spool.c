#include "capture/spool.h"

#include <errno.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"

#define RECYCLED_BYTES (4U << 20) /* at once */
#define RECYCLING_TRIAL_NS (10 * NS_PER_MS)
#define LEAST_BYTES_PER_NS 4

int spool_check_room(void)
{
	cleanup_fd int fd = io_open_scratch();
	int error = fd < 0 ? 0 : io_try_writing(fd);

	if (error)
		return log_error(
			error,
			"cannot write to the scratch directory %s: %s; set TMPDIR to another",
			io_scratch_directory(), strerror(-error));
	return fd < 0 ? fd : 0;
}

int spool_open(struct spool *spool)
{
	spool->fd = io_open_scratch();
	return spool->fd < 0 ? spool->fd : 0;
}

void spool_close(struct spool *spool)
{
	fd_close(&spool->fd);
}

void spool_flush(struct spool *spool)
{
	if (!spool->error)
		spool->error = io_write(spool->fd, spool->buffer, spool->buffered);
	if (!spool->error) {
		spool->stored += spool->buffered;
		spool->stored_until_ns = spool->latest_ns;
	}
	spool->buffered = 0;
}

static char *make_room(struct spool *spool, const struct rec_header *record)
{
	if (spool->buffered + record->size > sizeof(spool->buffer))
		spool_flush(spool);
	spool->latest_ns = max_u64(spool->latest_ns, record->time_ns);
	spool->buffered += record->size;
	return spool->buffer + spool->buffered - record->size;
}

void spool_append(struct spool *spool, const struct rec_header *record)
{
	memcpy(make_room(spool, record), record, record->size);
}

void spool_append_parts(struct spool *spool, const struct rec_header *head, size_t head_size,
			const void *tail, size_t tail_size)
{
	char *room = make_room(spool, head);

	memset(mempcpy(mempcpy(room, head, head_size), tail, tail_size), 0,
	       head->size - head_size - tail_size);
}

void spool_append_span(struct spool *spool, struct spool_span span, const char *name,
		       const void *inputs, size_t input_bytes)
{
	size_t head_size = spool_span_head_size(&span);

	span.header.kind = SPOOL_SPAN;
	span.header.size = (uint16_t)(head_size + input_bytes);
	spool_append_parts(spool, &span.header, sizeof(span), name, span.name_length);
	if (input_bytes)
		memcpy(spool->buffer + spool->buffered - input_bytes, inputs, input_bytes);
}

void spool_release(struct spool *spool, uint64_t offset)
{
	io_release(spool->fd, 0, offset);
}

struct recycling {
	uint64_t from, until, took_ns;
};

/*
 * The sort and the trace then get these pages, which a virtual machine fills far more quickly than
 * fresh ones. Some file systems write a stretch out before they free it; that shows in the time.
 */
static void recycle(int fd, struct recycling *done, uint64_t until)
{
	uint64_t whole = until / RECYCLED_BYTES * RECYCLED_BYTES, began_ns = clock_now_ns();

	io_release_if_cramped(fd, 0, until);
	if (whole <= done->until ||
	    done->took_ns > RECYCLING_TRIAL_NS + (done->until - done->from) / LEAST_BYTES_PER_NS)
		return;
	io_release(fd, done->until, whole);
	done->until = whole;
	done->took_ns += clock_now_ns() - began_ns;
}

int spool_read(int fd, uint64_t offset, uint64_t end, uint64_t spent, spool_visitor *visit,
	       void *context)
{
	cleanup_free char *buffer = xcalloc(SPOOL_BUFFER_BYTES, 1);
	struct recycling recycling = {.from = offset, .until = offset};

	while (offset < end) {
		size_t size = min_u64(SPOOL_BUFFER_BYTES, end - offset), used = 0;
		int error = io_read_at(fd, buffer, size, offset);

		if (error)
			return error;
		while (size - used >= sizeof(struct rec_header)) {
			const struct rec_header *record = (const void *)(buffer + used);

			if (record->size < sizeof(*record) || record->size > size - used)
				break;
			visit(context, record);
			used += record->size;
		}
		if (!used)
			return -EBADMSG;
		offset += used;
		recycle(fd, &recycling, min_u64(offset, spent));
	}
	return 0;
}
