/* Stretches of time, to be sorted and merged and then walked from left to right. */
#pragma once

#include "base/vec.h"

struct interval {
	uint64_t begin_ns, end_ns;
	uint32_t line;	/* a name plus 1, or 0 */
	uint32_t index; /* the owner's */
};

/* A zeroed one is empty. */
typedef VEC(struct interval) intervals;

/* Joins it to the last if the two touch, which keeps a sorted stream small. */
void intervals_add(intervals *list, struct interval interval);

void intervals_sort(intervals *list);

/* Sorts them, and makes one of those that overlap. */
void intervals_merge(intervals *list);

/* Of merged ones: the first that ends after this time, or their count. */
size_t intervals_find(const intervals *list, uint64_t time_ns);

uint64_t intervals_total(const intervals *list);

/* Of merged ones: how much of them lies between these times. */
uint64_t intervals_within(const intervals *list, uint64_t begin_ns, uint64_t end_ns);
