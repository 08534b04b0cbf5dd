/*
 * A span as the words in which it may differ from the one before it, after a mask that says which
 * those are. In sorted order an operator takes 26 bytes.
 */
#pragma once

#include "timeline/span.h"

#define SPAN_WORDS (sizeof(struct span) / sizeof(uint64_t))
#define MAX_PACKED_BYTES (sizeof(uint16_t) + sizeof(struct span))

#define WORD_OF(field) (offsetof(struct span, field) / sizeof(uint64_t))

/* It mostly equals the beginning, so it is held against that. */
#define ORIGIN_WORD WORD_OF(origin_ns)

/* Times and the name, which so seldom repeat that they are kept without a look. */
#define CHANGING_WORDS (1U << WORD_OF(begin_ns) | 1U << WORD_OF(end_ns) | 1U << WORD_OF(name))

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

		if (!(CHANGING_WORDS >> i & 1) &&
		    word == (i == ORIGIN_WORD ? span->begin_ns : span_word(before, i)))
			continue;
		memcpy(end, &word, sizeof(word));
		end += sizeof(word);
		mask |= (uint16_t)(1U << i);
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
#pragma GCC unroll 16
	for (size_t i = 0; i < SPAN_WORDS; i++) {
		if ((mask | CHANGING_WORDS) >> i & 1) { /* which the compiler can foresee */
			memcpy((char *)span + i * sizeof(uint64_t), from, sizeof(uint64_t));
			from += sizeof(uint64_t);
		}
	}
	if (!(mask >> ORIGIN_WORD & 1))
		span->origin_ns = span->begin_ns;
	return from;
}
