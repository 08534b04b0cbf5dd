/*
 * Self time is a span's duration less its direct children's. An only child with its parent's name,
 * as when one overload calls another, is not a call of its own: the parent keeps its duration and
 * gains the child's self time. Whether a child is the only one shows when its parent ends, so the
 * first child's figures wait until then.
 */
#include "analysis/op_stats.h"

#define STEPS_ROW "ProfilerStep*"

struct op_frame {
	struct span span;
	uint32_t row;
	uint32_t children;
	uint64_t children_ns;
	bool within_operator; /* it is one, or lies inside one */
	bool shown;
	struct span namesake; /* its first child, if that has its name */
	uint64_t namesake_self_ns;
	bool has_namesake, namesake_shown;
};

void op_stats_init(struct op_stats *stats, const struct names *names, bool top_level_only)
{
	*stats = (struct op_stats){
		.names = names,
		.top_level_only = top_level_only,
		.row_of = xcalloc(names->list.count + 1, sizeof(*stats->row_of)),
	};
}

void op_stats_deinit(struct op_stats *stats)
{
	vec_free(&stats->rows);
	vec_free(&stats->stack);
	free(stats->row_of);
	stats->row_of = NULL;
}

static uint32_t row_for(struct op_stats *stats, const struct span *span)
{
	static char steps_name[] = STEPS_ROW;
	bool step = span->kind == SPAN_STEP;
	uint32_t *slot = &stats->row_of[step ? stats->names->list.count : span->name];

	if (!*slot) {
		vec_push(&stats->rows,
			 (struct op_row){
				 .name = step ? (struct name){steps_name, strlen(steps_name)}
					      : *names_get(stats->names, span->name),
				 .first_seen_ns = UINT64_MAX,
			 });
		*slot = (uint32_t)stats->rows.count;
	}
	return *slot - 1;
}

static void count_call(struct op_row *row, const struct span *span, uint64_t self_ns)
{
	row->self_ns += self_ns;
	row->count += !(span->flags & SPAN_CONTINUED);
	row->total_ns += span->end_ns - span->begin_ns;
	row->first_seen_ns = min_u64(row->first_seen_ns, span->begin_ns);
}

static void close_innermost(struct op_stats *stats)
{
	const struct op_frame *frame = &stats->stack.items[--stats->stack.count];
	struct op_frame *parent = stats->stack.count ? vec_last(&stats->stack) : NULL;
	struct op_row *row = &stats->rows.items[frame->row];
	uint64_t self_ns = frame->span.end_ns - frame->span.begin_ns - frame->children_ns;

	stats->all_self_ns += self_ns;
	if (frame->has_namesake && frame->children == 1)
		self_ns += frame->namesake_self_ns;
	else if (frame->has_namesake && frame->namesake_shown)
		count_call(row, &frame->namesake, frame->namesake_self_ns);

	if (parent && parent->children == 1 && parent->row == frame->row) {
		parent->has_namesake = true;
		parent->namesake = frame->span;
		parent->namesake_self_ns = self_ns;
		parent->namesake_shown = frame->shown;
	} else if (frame->shown) {
		count_call(row, &frame->span, self_ns);
	}
}

void op_stats_add(struct op_stats *stats, const struct span *span)
{
	bool inside_operator = false;

	while (stats->stack.count > span->depth)
		close_innermost(stats);
	if (stats->stack.count) {
		struct op_frame *parent = vec_last(&stats->stack);

		parent->children++;
		parent->children_ns += span->end_ns - span->begin_ns;
		inside_operator = parent->within_operator;
	}

	struct op_frame frame = {
		.span = *span,
		.row = row_for(stats, span),
		.within_operator = inside_operator || span->kind == SPAN_OPERATOR,
		.shown = !(stats->top_level_only && inside_operator),
	};

	vec_push(&stats->stack, frame);
}

static uint64_t sort_value(const struct op_row *row, enum op_sort_key key)
{
	switch (key) {
	case SORT_SELF_TIME:
		return row->self_ns;
	case SORT_TOTAL_TIME:
		return row->total_ns;
	case SORT_AVERAGE_TIME:
		return row->total_ns / row->count;
	case SORT_COUNT:
		return row->count;
	case SORT_FIRST_SEEN:
		break;
	}
	return 0;
}

static int compare_rows(const void *first, const void *second, void *key)
{
	const struct op_row *a = first, *b = second;
	uint64_t value_a = sort_value(a, *(enum op_sort_key *)key);
	uint64_t value_b = sort_value(b, *(enum op_sort_key *)key);

	if (value_a != value_b)
		return COMPARE(value_b, value_a);
	return a->first_seen_ns != b->first_seen_ns ? COMPARE(a->first_seen_ns, b->first_seen_ns)
						    : COMPARE(b->total_ns, a->total_ns);
}

void op_stats_finish(struct op_stats *stats, enum op_sort_key key)
{
	size_t kept = 0;

	while (stats->stack.count)
		close_innermost(stats);
	vec_for_each (row, &stats->rows) {
		if (row->total_ns && !row->count) /* only a later piece of it is shown */
			row->count = 1;
		if (row->count)
			stats->rows.items[kept++] = *row;
	}
	stats->rows.count = kept;
	if (kept)
		qsort_r(stats->rows.items, kept, sizeof(struct op_row), compare_rows, &key);
}
