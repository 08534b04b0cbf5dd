/* Sorts more spans than fit in memory. Equal ones keep their order. */
#pragma once

#include "timeline/span.h"

/* A fitting capacity: about 20 MB, and 15 bytes for every thousand spans up to two billion. */
#define SPANS_IN_MEMORY (1U << 18)

struct sorter;

typedef int span_order(const struct span *a, const struct span *b);

/*
 * Holds `capacity` spans or more in memory, and the rest in the caller's `scratch`. With no `order`
 * it is that of span_compare(), without a call for each comparison.
 */
struct sorter *sorter_create(int scratch, size_t capacity, span_order *order);

/* Leaves the room for so many spans, at the start of the scratch file, to another sorter. */
void sorter_skip(struct sorter *sorter, uint64_t count);

void sorter_destroy(struct sorter **sorter);

/* A failure is kept for sorter_next(). */
void sorter_add(struct sorter *sorter, const struct span *span);

/* After the last add: 1 with the next span, 0 at the end, or a negative errno. */
int sorter_next(struct sorter *sorter, struct span *ret);
