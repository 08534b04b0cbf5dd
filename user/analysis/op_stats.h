/* Time, memory and work per name, by the rules of torch.profiler's key_averages(). */
#pragma once

#include "analysis/flops.h"

struct op_totals {
	uint64_t count, self_ns, total_ns;
	int64_t self_bytes, total_bytes;
	uint64_t self_device_ns, total_device_ns;
	int64_t self_device_bytes, total_device_bytes;
	uint64_t flops;
	uint64_t timed_flops, flops_ns; /* of the calls whose work was seen to run */
	uint64_t unaccounted_ns;	/* self time of operators that no figure covers */
};

/* Of the calls in measured steps alone. */
struct self_times {
	uint64_t host_ns, device_ns;
};

struct op_row {
	struct name name;   /* borrowed */
	const char *shapes; /* borrowed; NULL unless grouped by them */
	uint32_t stack;	    /* a call whose innermost frames the row's calls share, or 0 */
	uint64_t first_seen_ns;
	struct op_totals totals;
	struct self_times measured;
	struct op_totals absorbed; /* of the namesakes that were no calls of their own */
	uint64_t cut_calls;	   /* that lie partly outside the window */
	bool overlaps;		   /* its calls do not nest, so those were */
};

enum op_sort_key {
	SORT_SELF_TIME,
	SORT_TOTAL_TIME,
	SORT_AVERAGE_TIME,
	SORT_COUNT,
	SORT_MEMORY,
	SORT_SELF_MEMORY,
	SORT_FLOPS,
	SORT_FIRST_SEEN,
	SORT_SELF_DEVICE_TIME,
	SORT_TOTAL_DEVICE_TIME,
	SORT_AVERAGE_DEVICE_TIME,
	SORT_DEVICE_MEMORY,
	SORT_SELF_DEVICE_MEMORY,
	SORT_DEFAULT, /* self time, on the GPU if there is any */
};

struct op_grouping {
	bool top_level_only; /* leave out the calls that lie inside an operator */
	bool by_shape;
	unsigned by_frames;
};

struct op_frame;

struct op_stats {
	const struct timeline *timeline;
	struct op_grouping grouping;
	VEC(struct op_row) rows;
	uint64_t all_self_ns; /* of every span, shown or not */
	uint64_t all_device_ns;

	struct names row_keys, shapes, stack_tops;
	struct map row_of_name; /* a short cut to the rows that are not grouped; each plus 1 */
	struct map shape_of_inputs, top_of_stack;
	VEC(struct op_frame) stack;
};

void op_stats_init(struct op_stats *stats, const struct timeline *timeline,
		   struct op_grouping grouping);
void op_stats_deinit(struct op_stats *stats);

/* In the order of timeline_next(). */
void op_stats_add(struct op_stats *stats, const struct span *span, struct work work);
void op_stats_finish(struct op_stats *stats, enum op_sort_key key);
