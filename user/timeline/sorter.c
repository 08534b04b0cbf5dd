/*
 * Short runs are sorted and packed into a buffer. Only if they overflow that do they go to the
 * scratch file, and the merge then shares the buffer out among them.
 */
#include "timeline/sorter.h"

#include <errno.h>

#include "base/io.h"
#include "base/vec.h"
#include "timeline/packing.h"

/* Few enough for the processor's cache. */
#define RUN_SPANS 8192

/* So many in a row are sorted by insertion. A power of two. */
#define INSERTED_SPANS 64UL

struct run {
	struct span first;	   /* of those that are left */
	uint64_t begin, next, end; /* in the file, real or not; `next` follows `first` */
	char *share;		   /* its part of the buffer, which holds `next` at `at` */
	size_t at, filled;
};

struct sorter {
	int scratch, error;
	span_order *order;
	struct span *unsorted;
	const struct span **sorted, **spare;
	size_t run_length, count;
	char *buffer;
	size_t buffer_bytes, buffered, share_bytes;
	uint64_t offset;      /* of the buffer in the file */
	VEC(struct run) runs; /* once merging: a heap, by each run's first span */
	bool has_overflowed, merging;
};

struct sorter *sorter_create(int scratch, size_t capacity, span_order *order)
{
	struct sorter *sorter = xcalloc(1, sizeof(*sorter));

	sorter->scratch = scratch;
	sorter->order = order;
	sorter->run_length = min_u64(capacity, RUN_SPANS);
	sorter->unsorted = xreallocarray(NULL, sorter->run_length, sizeof(struct span));
	sorter->sorted = xreallocarray(NULL, sorter->run_length, sizeof(void *));
	sorter->spare = xreallocarray(NULL, sorter->run_length, sizeof(void *));
	sorter->buffer = xreallocarray(NULL, capacity, MAX_PACKED_BYTES);
	sorter->buffer_bytes = capacity * MAX_PACKED_BYTES;
	return sorter;
}

void sorter_destroy(struct sorter **sorter)
{
	if (!*sorter)
		return;
	vec_free(&(*sorter)->runs);
	free((*sorter)->unsorted);
	free((*sorter)->sorted);
	free((*sorter)->spare);
	free((*sorter)->buffer);
	free(*sorter);
	*sorter = NULL;
}

void sorter_skip(struct sorter *sorter, uint64_t count)
{
	sorter->offset = count * MAX_PACKED_BYTES;
}

static inline int compare(span_order *order, const struct span *a, const struct span *b)
{
	return order ? order(a, b) : span_compare(a, b);
}

/* Merges the sorted spans before `middle` with those from there on. It moves only what overlaps. */
static inline void merge_halves(const struct sorter *sorter, size_t first, size_t middle,
				size_t end)
{
	const struct span **spans = sorter->sorted, **spare = sorter->spare;
	size_t to = middle, waiting = 0; /* in `spare`, the first of them last */

	while (to > first && compare(sorter->order, spans[to - 1], spans[middle]) > 0)
		spare[waiting++] = spans[--to];
	while (waiting) {
		if (middle < end && compare(sorter->order, spans[middle], spare[waiting - 1]) < 0)
			spans[to++] = spans[middle++];
		else
			spans[to++] = spare[--waiting];
	}
}

static inline void insert(const struct sorter *sorter, size_t at)
{
	const struct span **spans = sorter->sorted, *span = &sorter->unsorted[at];

	for (; at % INSERTED_SPANS && compare(sorter->order, spans[at - 1], span) > 0; at--)
		spans[at] = spans[at - 1];
	spans[at] = span;
}

/* Spans come nearly in order, which qsort() makes no use of. */
static void sort_run(struct sorter *sorter)
{
	for (size_t done = 1; done <= sorter->count; done++) {
		insert(sorter, done - 1);
		for (size_t half = INSERTED_SPANS; done % (2 * half) == 0; half *= 2)
			merge_halves(sorter, done - 2 * half, done - half, done);
	}
	/* That leaves a sorted stretch for each high bit of the count, and one for the rest. */
	for (size_t middle = sorter->count & -INSERTED_SPANS; middle; middle &= middle - 1) {
		if (middle < sorter->count)
			merge_halves(sorter, middle & (middle - 1), middle, sorter->count);
	}
}

static void store_buffer(struct sorter *sorter)
{
	if (!sorter->error)
		sorter->error = io_write_at(sorter->scratch, sorter->buffer, sorter->buffered,
					    sorter->offset);
	sorter->offset += sorter->buffered;
	sorter->buffered = 0;
	sorter->has_overflowed = true;
}

static void pack_run(struct sorter *sorter)
{
	const struct span **spans = sorter->sorted;

	sort_run(sorter);
	if (sorter->buffered + sorter->count * MAX_PACKED_BYTES > sorter->buffer_bytes)
		store_buffer(sorter);

	char *begin = sorter->buffer + sorter->buffered, *end = begin;
	uint64_t offset = sorter->offset + sorter->buffered;

	for (size_t i = 1; i < sorter->count; i++)
		end = span_pack(end, spans[i], spans[i - 1]);

	size_t size = (size_t)(end - begin);

	vec_push(&sorter->runs,
		 (struct run){*spans[0], offset, offset, offset + size, begin, .filled = size});
	sorter->buffered += size;
	sorter->count = 0;
}

void sorter_add(struct sorter *sorter, const struct span *span)
{
	if (sorter->count == sorter->run_length)
		pack_run(sorter);
	sorter->unsorted[sorter->count++] = *span;
}

/* Returns false at the run's end, and on an error. */
static bool advance(struct sorter *sorter, struct run *run)
{
	uint64_t left = run->end - run->next;

	if (run->filled - run->at < min_u64(MAX_PACKED_BYTES, left)) {
		io_release_if_cramped(sorter->scratch, run->begin, run->next);
		run->at = 0;
		run->filled = min_u64(sorter->share_bytes, left);
		sorter->error = io_read_at(sorter->scratch, run->share, run->filled, run->next);
	}
	if (!left || sorter->error)
		return false;

	const char *from = run->share + run->at;
	size_t size = (size_t)(span_unpack(from, &run->first) - from);

	run->at += size;
	run->next += size;
	return true;
}

/* Equal spans stay in the order in which they were added, which is that of their runs' shares. */
static inline bool comes_before(const struct sorter *sorter, const struct run *a,
				const struct run *b)
{
	int order = compare(sorter->order, &a->first, &b->first);

	return order ? order < 0 : a->share < b->share;
}

/* The top has a single child: one run mostly stays ahead, and then one comparison shows it. */
static inline void sift_down(struct sorter *sorter, size_t parent)
{
	struct run *runs = sorter->runs.items;

	for (;;) {
		size_t least = parent;

		for (size_t child = max_u64(2 * parent, 1);
		     child <= 2 * parent + 1 && child < sorter->runs.count; child++) {
			if (comes_before(sorter, &runs[child], &runs[least]))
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

static void share_buffer(struct sorter *sorter)
{
	char *share = sorter->buffer;

	store_buffer(sorter);
	sorter->share_bytes = sorter->buffer_bytes / sorter->runs.count;
	if (sorter->share_bytes < MAX_PACKED_BYTES)
		sorter->error = -EFBIG;
	vec_for_each (run, &sorter->runs) {
		run->share = share;
		run->filled = 0;
		share += sorter->share_bytes;
	}
}

static void begin_merge(struct sorter *sorter)
{
	sorter->merging = true;
	if (sorter->count)
		pack_run(sorter);
	if (sorter->has_overflowed)
		share_buffer(sorter);
	for (size_t i = sorter->runs.count; i-- > 0;)
		sift_down(sorter, i);
}

int sorter_next(struct sorter *sorter, struct span *ret)
{
	if (!sorter->merging)
		begin_merge(sorter);
	if (sorter->error || !sorter->runs.count)
		return sorter->error;

	struct run *top = &sorter->runs.items[0];

	*ret = top->first;
	if (!advance(sorter, top))
		*top = sorter->runs.items[--sorter->runs.count];
	sift_down(sorter, 0);
	return 1;
}
