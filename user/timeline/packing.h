/*
 * A span as the words in which it differs from the one before it, after a mask that says which
 * those are. In sorted order an operator takes 26 bytes.
 */
#pragma once

#include "timeline/span.h"

#define SPAN_WORDS (sizeof(struct span) / sizeof(uint64_t))
#define MAX_PACKED_BYTES (sizeof(uint16_t) + sizeof(struct span))

/* It mostly equals the beginning, so it is held against that. */
#define ORIGIN_WORD (offsetof(struct span, origin_ns) / sizeof(uint64_t))

static inline uint64_t span_word(const struct span *span, size_t index)
{
	uint64_t word;

	memcpy(&word, (const char *)span + index * sizeof(word), sizeof(word));
	return word;
}

/* Needs room for MAX_PACKED_BYTES. Returns the end. */
static inline char *span_pack(char *to, const struct span *span, const struct span *before)
{
	char *end = to + sizeof(uint16_t);
	uint16_t mask = 0;

#pragma GCC unroll 16
	for (size_t i = 0; i < SPAN_WORDS; i++) {
		uint64_t word = span_word(span, i);
		bool differs = word != (i == ORIGIN_WORD ? span->begin_ns : span_word(before, i));

		memcpy(end, &word, sizeof(word));
		end += differs * sizeof(word);
		mask |= (uint16_t)(differs << i);
	}
	memcpy(to, &mask, sizeof(mask));
	return end;
}

/* `span` holds the one before, and becomes this one. Returns the end. */
static inline const char *span_unpack(const char *from, struct span *span)
{
	uint16_t mask;

	memcpy(&mask, from, sizeof(mask));
	from += sizeof(mask);
	for (unsigned left = mask % (1U << SPAN_WORDS); left; left &= left - 1) {
		memcpy((char *)span + (size_t)__builtin_ctz(left) * sizeof(uint64_t), from,
		       sizeof(uint64_t));
		from += sizeof(uint64_t);
	}
	if (!(mask >> ORIGIN_WORD & 1))
		span->origin_ns = span->begin_ns;
	return from;
}
