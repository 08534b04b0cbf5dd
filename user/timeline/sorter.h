/* Sorts any number of spans by span_compare() in a fixed amount of memory. */
#pragma once

#include "timeline/span.h"

struct sorter;

/* Holds `capacity` spans in memory, and the rest in `scratch`, which stays the caller's. */
struct sorter *sorter_create(int scratch, size_t capacity);
void sorter_destroy(struct sorter **sorter);

/* A failure is kept for sorter_next(). */
void sorter_add(struct sorter *sorter, const struct span *span);

/* After the last add: 1 with the next span, 0 at the end, or a negative errno. */
int sorter_next(struct sorter *sorter, struct span *ret);
