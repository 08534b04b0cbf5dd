/* Small pieces of text, gathered for a stream: stdio takes longer over each than making it does. */
#pragma once

#include <string.h>

#include "base/digits.h"
#include "base/text.h"

#define BATCH_ROOM 512

/* Starts zeroed, but for `out`. */
struct batch {
	FILE *out;
	size_t size;
	char text[256 << 10]; /* more than a sink's buffer, so that most of it is not copied there
			       */
};

/* Passes on what has been gathered. The stream may be written to until the next piece is added. */
static inline FILE *batch_flush(struct batch *batch)
{
	fwrite_unlocked(batch->text, 1, batch->size, batch->out);
	batch->size = 0;
	return batch->out;
}

/* Where a piece of up to BATCH_ROOM bytes can be put. batch_keep() is then told its end. */
static inline char *batch_room(struct batch *batch)
{
	if (batch->size > sizeof(batch->text) - BATCH_ROOM)
		batch_flush(batch);
	return batch->text + batch->size;
}

static inline void batch_keep(struct batch *batch, const char *end)
{
	batch->size = (size_t)(end - batch->text);
}

static inline void batch_add(struct batch *batch, const char *text, size_t length)
{
	if (length > sizeof(batch->text) - batch->size)
		fwrite_unlocked(text, 1, length, batch_flush(batch));
	else
		batch_keep(batch, mempcpy(batch->text + batch->size, text, length));
}

static inline void batch_add_text(struct batch *batch, const char *text)
{
	batch_add(batch, text, strlen(text));
}

/* `before` is a short text of our own, whose length is known only where this is inlined. */
static inline __attribute__((always_inline)) void
batch_add_number(struct batch *batch, const char *before, uint64_t number)
{
	batch_keep(batch, digits_put(text_put(batch_room(batch), before), number));
}
