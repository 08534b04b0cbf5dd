#include "analysis/intervals.h"

void intervals_add(intervals *list, struct interval interval)
{
	struct interval *last = list->count ? vec_last(list) : NULL;

	if (last && interval.begin_ns >= last->begin_ns && interval.begin_ns <= last->end_ns)
		last->end_ns = max_u64(last->end_ns, interval.end_ns);
	else
		vec_push(list, interval);
}

static int compare(const void *a, const void *b)
{
	return COMPARE(((const struct interval *)a)->begin_ns,
		       ((const struct interval *)b)->begin_ns);
}

void intervals_sort(intervals *list)
{
	if (list->count)
		qsort(list->items, list->count, sizeof(*list->items), compare);
}

void intervals_merge(intervals *list)
{
	size_t count = list->count;

	intervals_sort(list);
	list->count = 0;
	for (size_t i = 0; i < count; i++) {
		if (list->items[i].begin_ns < list->items[i].end_ns)
			intervals_add(list, list->items[i]);
	}
}

size_t intervals_find(const intervals *list, uint64_t time_ns)
{
	size_t low = 0, high = list->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (list->items[middle].end_ns <= time_ns)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

uint64_t intervals_total(const intervals *list)
{
	uint64_t total_ns = 0;

	vec_for_each (interval, list)
		total_ns += interval->end_ns - interval->begin_ns;
	return total_ns;
}

uint64_t intervals_within(const intervals *list, uint64_t begin_ns, uint64_t end_ns)
{
	uint64_t total_ns = 0;

	for (size_t i = intervals_find(list, begin_ns);
	     i < list->count && list->items[i].begin_ns < end_ns; i++)
		total_ns += min_u64(list->items[i].end_ns, end_ns) -
			    max_u64(list->items[i].begin_ns, begin_ns);
	return total_ns;
}
