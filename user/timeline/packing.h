/*
 * A span as the words in which it differs from the one before it, after a mask that says which
 * those are. Its times and its name always do, and mostly fit into one word together. So in sorted
 * order an operator takes 10 bytes.
 */
#pragma once

#include "timeline/span.h"

#define SPAN_WORDS (sizeof(struct span) / sizeof(uint64_t))
#define MAX_PACKED_BYTES (sizeof(uint16_t) + sizeof(struct span))

#define WORD_OF(field) (offsetof(struct span, field) / sizeof(uint64_t))

/* It mostly equals the beginning, so it is held against that. */
#define ORIGIN_WORD WORD_OF(origin_ns)

/* The mask has all of these, or else a brief stands for them. */
#define LEADING_WORDS (1U << WORD_OF(begin_ns) | 1U << WORD_OF(end_ns) | 1U << WORD_OF(name))

#define BRIEF_TIME_BITS 24
#define BRIEF_NAME_BITS 16

/* Of a span on the same thread as the one before. */
struct span_brief {
	uint64_t later_ns : BRIEF_TIME_BITS, duration_ns : BRIEF_TIME_BITS, name : BRIEF_NAME_BITS;
};

static inline uint64_t span_word(const struct span *span, size_t index)
{
	uint64_t word;

	memcpy(&word, (const char *)span + index * sizeof(word), sizeof(word));
	return word;
}

/* Needs room for MAX_PACKED_BYTES. Returns the end. */
static inline char *span_pack(char *to, const struct span *span, const struct span *before)
{
	uint64_t later_ns = span->begin_ns - before->begin_ns;
	uint64_t duration_ns = span->end_ns - span->begin_ns;
	char *end = to + sizeof(uint16_t);
	uint16_t mask = 0;

	if ((later_ns | duration_ns) >> BRIEF_TIME_BITS || span->name >> BRIEF_NAME_BITS ||
	    span->tid != before->tid)
		mask = LEADING_WORDS;
	else
		end = mempcpy(end, &(struct span_brief){later_ns, duration_ns, span->name},
			      sizeof(struct span_brief));
#pragma GCC unroll 16
	for (size_t i = 0; i < SPAN_WORDS; i++) {
		uint64_t word = span_word(span, i);
		uint64_t expected = i == ORIGIN_WORD ? span->begin_ns : span_word(before, i);

		if (LEADING_WORDS >> i & 1 ? mask >> i & 1 : word != expected) {
			end = mempcpy(end, &word, sizeof(word));
			mask |= (uint16_t)(1U << i);
		}
	}
	memcpy(to, &mask, sizeof(mask));
	return end;
}

/* `span` holds the one before, and becomes this one. Returns the end. */
static inline const char *span_unpack(const char *from, struct span *span)
{
	struct span_brief brief;
	uint16_t mask;

	memcpy(&mask, from, sizeof(mask));
	from += sizeof(mask);
	if (!(mask & LEADING_WORDS)) {
		memcpy(&brief, from, sizeof(brief));
		from += sizeof(brief);
		span->begin_ns += brief.later_ns;
		span->end_ns = span->begin_ns + brief.duration_ns;
		span->name = brief.name;
	}
#pragma GCC unroll 16
	for (size_t i = 0; i < SPAN_WORDS; i++) {
		if (mask >> i & 1) {
			memcpy((char *)span + i * sizeof(uint64_t), from, sizeof(uint64_t));
			from += sizeof(uint64_t);
		}
	}
	if (!(mask >> ORIGIN_WORD & 1))
		span->origin_ns = span->begin_ns;
	return from;
}
