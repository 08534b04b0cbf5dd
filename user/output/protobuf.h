/* Protocol buffers. A message is its fields in any order, so a file can be streamed. */
#pragma once

#include "base/vec.h"

/* A zeroed one is empty. */
typedef VEC(uint8_t) protobuf;

static inline void protobuf_varint(protobuf *message, uint64_t value)
{
	for (; value >= 0x80; value >>= 7)
		vec_push(message, (uint8_t)(value | 0x80));
	vec_push(message, (uint8_t)value);
}

static inline void protobuf_number(protobuf *message, unsigned field, uint64_t value)
{
	protobuf_varint(message, (uint64_t)field << 3);
	protobuf_varint(message, value);
}

static inline void protobuf_fixed(protobuf *message, unsigned field, uint64_t value)
{
	protobuf_varint(message, (uint64_t)field << 3 | 1);
	for (size_t i = 0; i < sizeof(value); i++)
		vec_push(message, (uint8_t)(value >> 8 * i));
}

static inline void protobuf_append(protobuf *message, const void *data, size_t size)
{
	for (size_t i = 0; i < size; i++)
		vec_push(message, ((const uint8_t *)data)[i]);
}

/* Of a field whose bytes are to follow. */
static inline void protobuf_begin(protobuf *message, unsigned field, uint64_t size)
{
	protobuf_varint(message, (uint64_t)field << 3 | 2);
	protobuf_varint(message, size);
}

static inline void protobuf_bytes(protobuf *message, unsigned field, const void *data, size_t size)
{
	protobuf_begin(message, field, size);
	protobuf_append(message, data, size);
}

/* Readers refuse a whole file for one string that is not UTF-8, so such bytes are replaced. */
void protobuf_text(protobuf *message, unsigned field, const char *text);

/* Frees the inner message. */
static inline void protobuf_nest(protobuf *message, unsigned field, protobuf *inner)
{
	protobuf_bytes(message, field, inner->items, inner->count);
	vec_free(inner);
}

/* Frees the message. */
static inline void protobuf_write(FILE *out, protobuf *message)
{
	if (message->count)
		fwrite(message->items, 1, message->count, out);
	vec_free(message);
}

struct protobuf_reader {
	const uint8_t *at;
	size_t left;
};

struct protobuf_field {
	uint64_t number, value;
	struct protobuf_reader bytes; /* empty unless it has a length */
};

/* 1 with the next field, 0 at the end, or -EBADMSG. */
int protobuf_next(struct protobuf_reader *reader, struct protobuf_field *ret);
