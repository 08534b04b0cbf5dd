/* Sorted runs go to the scratch file; the merge shares the same buffer out among them. */
#include "timeline/sorter.h"

#include <errno.h>

#include "base/io.h"
#include "base/vec.h"

struct run {
	uint64_t next, end; /* what is still in the file, counted in spans */
	struct span *share; /* its part of the buffer */
	size_t at, filled;
};

struct sorter {
	int scratch, error;
	span_order *order;
	struct span *buffer;
	size_t capacity, count, share_size;
	uint64_t stored;
	VEC(struct run) runs; /* once merging: a heap, by each run's next span */
	bool merging;
};

struct sorter *sorter_create(int scratch, size_t capacity, span_order *order)
{
	struct sorter *sorter = xcalloc(1, sizeof(*sorter));

	sorter->scratch = scratch;
	sorter->order = order;
	sorter->capacity = capacity;
	sorter->buffer = xreallocarray(NULL, capacity, sizeof(struct span));
	return sorter;
}

void sorter_destroy(struct sorter **sorter)
{
	if (!*sorter)
		return;
	vec_free(&(*sorter)->runs);
	free((*sorter)->buffer);
	free(*sorter);
	*sorter = NULL;
}

void sorter_skip(struct sorter *sorter, uint64_t count)
{
	sorter->stored = count;
}

/* Merges the sorted spans before `middle` with those from there on. It moves only what overlaps. */
static void merge_halves(span_order *order, struct span *first, struct span *middle,
			 const struct span *end, struct span *spare)
{
	struct span *to = middle;

	while (to > first && order(to - 1, middle) > 0)
		to--;

	const struct span *left = spare, *right = middle;
	const struct span *left_end = mempcpy(spare, to, (size_t)(middle - to) * sizeof(*to));

	while (left < left_end)
		*to++ = right < end && order(right, left) < 0 ? *right++ : *left++;
}

/* Spans come nearly in order, which qsort() makes no use of. */
static void sort_buffer(struct sorter *sorter)
{
	cleanup_free struct span *spare = xreallocarray(NULL, sorter->count + 1, sizeof(*spare));
	struct span *spans = sorter->buffer;

	for (size_t done = 1; done <= sorter->count; done++) {
		for (size_t half = 1; done % (2 * half) == 0; half *= 2)
			merge_halves(sorter->order, spans + done - 2 * half, spans + done - half,
				     spans + done, spare);
	}
	/* That leaves a sorted stretch for each bit of the count, the shortest last. */
	for (size_t middle = sorter->count & (sorter->count - 1); middle; middle &= middle - 1)
		merge_halves(sorter->order, spans + (middle & (middle - 1)), spans + middle,
			     spans + sorter->count, spare);
}

static void store_run(struct sorter *sorter)
{
	sort_buffer(sorter);
	if (!sorter->error)
		sorter->error = io_write_at(sorter->scratch, sorter->buffer,
					    sorter->count * sizeof(struct span),
					    sorter->stored * sizeof(struct span));
	vec_push(&sorter->runs,
		 (struct run){.next = sorter->stored, .end = sorter->stored + sorter->count});
	sorter->stored += sorter->count;
	sorter->count = 0;
}

void sorter_add(struct sorter *sorter, const struct span *span)
{
	if (sorter->count == sorter->capacity)
		store_run(sorter);
	sorter->buffer[sorter->count++] = *span;
}

static void refill(struct sorter *sorter, struct run *run)
{
	run->at = 0;
	run->filled = min_u64(sorter->share_size, run->end - run->next);
	if (!sorter->error)
		sorter->error =
			io_read_at(sorter->scratch, run->share, run->filled * sizeof(struct span),
				   run->next * sizeof(struct span));
	run->next += run->filled;
}

static void sift_down(struct sorter *sorter, size_t parent)
{
	struct run *runs = sorter->runs.items;

	for (;;) {
		size_t least = parent;

		for (size_t child = 2 * parent + 1;
		     child <= 2 * parent + 2 && child < sorter->runs.count; child++) {
			if (sorter->order(&runs[child].share[runs[child].at],
					  &runs[least].share[runs[least].at]) < 0)
				least = child;
		}
		if (least == parent)
			return;

		struct run moved = runs[parent];

		runs[parent] = runs[least];
		runs[least] = moved;
		parent = least;
	}
}

static void begin_merge(struct sorter *sorter)
{
	sorter->merging = true;
	if (!sorter->runs.count) { /* it all fits: one run that never left memory */
		sort_buffer(sorter);
		if (sorter->count)
			vec_push(&sorter->runs,
				 (struct run){.share = sorter->buffer, .filled = sorter->count});
		return;
	}
	store_run(sorter);
	sorter->share_size = sorter->capacity / sorter->runs.count;
	if (!sorter->share_size)
		sorter->error = -EFBIG;
	for (size_t i = sorter->runs.count; i-- > 0 && !sorter->error;) {
		sorter->runs.items[i].share = sorter->buffer + i * sorter->share_size;
		refill(sorter, &sorter->runs.items[i]);
		sift_down(sorter, i);
	}
}

int sorter_next(struct sorter *sorter, struct span *ret)
{
	if (!sorter->merging)
		begin_merge(sorter);
	if (sorter->error || !sorter->runs.count)
		return sorter->error;

	struct run *first = &sorter->runs.items[0];

	*ret = first->share[first->at++];
	if (first->at == first->filled)
		refill(sorter, first);
	if (!first->filled)
		*first = sorter->runs.items[--sorter->runs.count];
	sift_down(sorter, 0);
	return 1;
}
