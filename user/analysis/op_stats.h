/* Time per name, by the rules of torch.profiler's key_averages(). */
#pragma once

#include "base/names.h"
#include "timeline/span.h"

struct op_row {
	struct name name; /* borrowed */
	uint64_t count, self_ns, total_ns;
	uint64_t first_seen_ns;
};

enum op_sort_key {
	SORT_SELF_TIME,
	SORT_TOTAL_TIME,
	SORT_AVERAGE_TIME,
	SORT_COUNT,
	SORT_FIRST_SEEN,
};

struct op_frame;

struct op_stats {
	const struct names *names;
	bool top_level_only; /* leave out the calls that lie inside an operator */
	VEC(struct op_row) rows;
	uint64_t all_self_ns; /* of every span, shown or not */

	uint32_t *row_of; /* by name, then the steps' row: index + 1 */
	VEC(struct op_frame) stack;
};

/* `names` must not grow from here on. */
void op_stats_init(struct op_stats *stats, const struct names *names, bool top_level_only);
void op_stats_deinit(struct op_stats *stats);

/* In the order of timeline_next(). */
void op_stats_add(struct op_stats *stats, const struct span *span);
void op_stats_finish(struct op_stats *stats, enum op_sort_key key);
