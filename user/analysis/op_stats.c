/*
 * Self time is a span's duration less its direct children's, and likewise for memory. Python calls
 * have no rows and are no one's children. An only child with its parent's name, as when one
 * overload calls another, is not a call of its own: the parent keeps its duration and gains the
 * child's own share. Whether a child is the only one shows when its parent ends, so the first
 * child's figures wait until then. Labels that overlap, as those of coroutines do, only seem to
 * nest, so each of them is a call. GPU work has rows of its own, and is also charged to the
 * innermost span around its launch that is no call of CUDA or NCCL.
 */
#include "analysis/op_stats.h"

#include "timeline/inputs.h"

#define NO_ROW UINT32_MAX

static const struct op_totals NO_TOTALS;

struct op_call {
	uint32_t row; /* NO_ROW if it is not shown */
	uint64_t begin_ns;
	struct op_totals totals;
	bool is_measured;
};

struct op_frame {
	struct op_call call;
	uint32_t name, depth, stack;
	uint32_t children;
	bool is_unaccounted, has_flops, is_gpu_call;
	bool holds_gpu_call;
	bool awaits_work;     /* it is a launch, and no work of it has come */
	bool lacks_work;      /* such a launch lies inside it */
	bool within_operator; /* it is one, or lies inside one */
	bool has_namesake;    /* its first child has its name */
	struct op_call namesake;
};

void op_stats_init(struct op_stats *stats, const struct timeline *timeline,
		   struct op_grouping grouping)
{
	*stats = (struct op_stats){.timeline = timeline, .grouping = grouping};
}

void op_stats_deinit(struct op_stats *stats)
{
	vec_free(&stats->rows);
	vec_free(&stats->stack);
	names_free(&stats->row_keys);
	map_free(&stats->row_of_name);
	names_free(&stats->shapes);
	names_free(&stats->stack_tops);
	map_free(&stats->shape_of_inputs);
	map_free(&stats->top_of_stack);
}

/* These two number from 1, and give 0 where there is nothing to group by. */
static uint32_t shape_group(struct op_stats *stats, const struct span *span)
{
	if (!stats->grouping.by_shape || span->kind >= SPAN_COLLECTIVE || !span->call.inputs)
		return 0;

	uint64_t *group = map_at(&stats->shape_of_inputs, span->call.inputs);

	if (!*group) {
		cleanup_free char *text =
			inputs_describe(timeline_inputs(stats->timeline, span), ASPECT_DIMS);

		*group = 1 + names_add(&stats->shapes, text, strlen(text));
	}
	return (uint32_t)*group;
}

static uint32_t stack_group(struct op_stats *stats, uint32_t stack)
{
	if (!stats->grouping.by_frames || !stack)
		return 0;

	uint64_t *group = map_at(&stats->top_of_stack, stack);

	if (!*group) {
		cleanup_free char *text = stack_table_join(stats->timeline->recording->stacks,
							   stack, stats->grouping.by_frames);

		*group = 1 + names_add(&stats->stack_tops, text, strlen(text));
	}
	return (uint32_t)*group;
}

static uint32_t row_for(struct op_stats *stats, const struct span *span, uint32_t stack)
{
	const struct timeline *timeline = stats->timeline;
	const uint32_t key[] = {timeline_group_name(timeline, span), shape_group(stats, span),
				stack_group(stats, stack), span->kind == SPAN_DEVICE};
	uint64_t *known = key[1] || key[2]
				  ? NULL
				  : map_at(&stats->row_of_name, 2 * (uint64_t)key[0] + key[3] + 1);

	if (known && *known)
		return (uint32_t)*known - 1;

	uint32_t row = names_add(&stats->row_keys, (const char *)key, sizeof(key));

	if (known)
		*known = row + 1;
	if (row == stats->rows.count)
		vec_push(&stats->rows,
			 (struct op_row){
				 .name = *names_get(&timeline->names, key[0]),
				 .shapes = key[1] ? names_get(&stats->shapes, key[1] - 1)->text
						  : NULL,
				 .stack = key[2] ? stack : 0,
				 .first_seen_ns = UINT64_MAX,
			 });
	return row;
}

static void add_work(struct op_totals *to, const struct op_totals *from)
{
	to->flops += from->flops;
	to->timed_flops += from->timed_flops;
	to->flops_ns += from->flops_ns;
	to->unaccounted_ns += from->unaccounted_ns;
}

static void add_own_share(struct op_totals *to, const struct op_totals *from)
{
	to->self_ns += from->self_ns;
	to->self_bytes += from->self_bytes;
	to->self_device_ns += from->self_device_ns;
	to->self_device_bytes += from->self_device_bytes;
	add_work(to, from);
}

/* What a parent has in full of its children. */
static void add_nested(struct op_totals *to, const struct op_totals *from)
{
	to->total_bytes += from->total_bytes;
	to->total_device_ns += from->total_device_ns;
	to->total_device_bytes += from->total_device_bytes;
}

static void count_call(struct op_stats *stats, const struct op_call *call)
{
	if (call->row == NO_ROW)
		return;

	struct op_row *row = &stats->rows.items[call->row];

	add_own_share(&row->totals, &call->totals);
	row->totals.count += call->totals.count;
	row->totals.total_ns += call->totals.total_ns;
	add_nested(&row->totals, &call->totals);
	row->first_seen_ns = min_u64(row->first_seen_ns, call->begin_ns);
	if (call->is_measured) {
		row->measured.host_ns += call->totals.self_ns;
		row->measured.device_ns += call->totals.self_device_ns;
	}
}

/* A namesake's count and totals, which its own share is not part of. */
static void add_whole(struct op_totals *to, const struct op_totals *from)
{
	to->count += from->count;
	to->total_ns += from->total_ns;
	add_nested(to, from);
}

static void absorb_namesake(struct op_stats *stats, struct op_frame *frame)
{
	add_own_share(&frame->call.totals, &frame->namesake.totals);
	add_whole(&stats->rows.items[frame->namesake.row].absorbed, &frame->namesake.totals);
}

static void close_innermost(struct op_stats *stats)
{
	struct op_frame *frame = &stats->stack.items[--stats->stack.count];
	struct op_frame *parent = stats->stack.count ? vec_last(&stats->stack) : NULL;
	struct op_totals *totals = &frame->call.totals;

	stats->all_self_ns += totals->self_ns;
	totals->unaccounted_ns +=
		frame->is_unaccounted ? totals->self_ns + totals->self_device_ns : 0;
	if (frame->has_flops && (frame->holds_gpu_call || totals->total_device_ns ||
				 stats->timeline->recording->has_unseen_gpu)) {
		totals->flops_ns =
			frame->lacks_work
				? 0
				: totals->total_device_ns; /* the host only launched them */
		totals->timed_flops = totals->flops_ns ? totals->flops : 0;
	}
	if (frame->has_namesake && frame->children == 1)
		absorb_namesake(stats, frame);
	else if (frame->has_namesake)
		count_call(stats, &frame->namesake);

	if (parent) {
		add_nested(&parent->call.totals, totals);
		parent->lacks_work |=
			frame->lacks_work || (frame->awaits_work && !parent->is_gpu_call);
		parent->holds_gpu_call |= frame->is_gpu_call || frame->holds_gpu_call;
	}
	if (parent && frame->call.row == NO_ROW) { /* its work shows in the top-level row */
		add_work(&parent->call.totals, totals);
	} else if (parent && parent->children == 1 && parent->name == frame->name) {
		parent->has_namesake = true;
		parent->namesake = frame->call;
	} else {
		count_call(stats, &frame->call);
	}
}

/* What no span claims has a row of its own. */
static void add_memory(struct op_stats *stats, const struct span *span)
{
	struct op_call unclaimed = {.begin_ns = span->begin_ns, .totals.count = 1};
	struct op_call *call = stats->stack.count ? &vec_last(&stats->stack)->call : &unclaimed;
	struct op_totals *totals = &call->totals;
	bool on_device = span->flags & SPAN_ON_DEVICE;

	*(on_device ? &totals->self_device_bytes : &totals->self_bytes) += span->memory.bytes;
	*(on_device ? &totals->total_device_bytes : &totals->total_bytes) += span->memory.bytes;
	if (call == &unclaimed) {
		unclaimed.row = row_for(stats, span, 0);
		count_call(stats, &unclaimed);
	}
}

static void add_device_work(struct op_stats *stats, const struct span *span)
{
	uint64_t duration_ns = span_device_ns(span);
	struct op_call own = {
		row_for(stats, span, 0),
		span->origin_ns,
		{.count = 1, .self_device_ns = duration_ns, .total_device_ns = duration_ns},
		!(span->flags & SPAN_UNMEASURED)};
	size_t depth = stats->stack.count;

	count_call(stats, &own);
	stats->all_device_ns += duration_ns;
	while (depth && stats->stack.items[depth - 1].is_gpu_call)
		stats->stack.items[--depth].awaits_work = false;
	if (depth) {
		stats->stack.items[depth - 1].call.totals.self_device_ns += duration_ns;
		stats->stack.items[depth - 1].call.totals.total_device_ns += duration_ns;
	}
}

static void open_frame(struct op_stats *stats, const struct span *span, struct work work)
{
	struct op_frame *parent = stats->stack.count ? vec_last(&stats->stack) : NULL;
	uint64_t duration_ns = span->end_ns - span->begin_ns;
	bool is_operator = span_is_operator(span), is_nested = parent && parent->within_operator;
	uint32_t stack = is_operator && span->call.stack ? span->call.stack
			 : parent			 ? parent->stack
							 : 0;
	uint32_t row =
		stats->grouping.top_level_only && is_nested ? NO_ROW : row_for(stats, span, stack);

	if (row != NO_ROW && (span->flags & SPAN_CONTINUED) &&
	    !starts_with(stats->rows.items[row].name.text, "aten::"))
		stats->rows.items[row].overlaps = true;
	if (row != NO_ROW && (span->flags & (SPAN_CUT_START | SPAN_CUT_END)))
		stats->rows.items[row].cut_calls++;
	if (parent) {
		parent->children++;
		parent->call.totals.self_ns -= duration_ns;
	}

	/* Field by field, as an initializer would take long to clear the namesake. */
	struct op_frame *frame = vec_extend(&stats->stack);

	frame->call.row = row;
	frame->call.begin_ns = span->begin_ns;
	frame->call.is_measured = !(span->flags & SPAN_UNMEASURED);
	frame->call.totals = NO_TOTALS;
	frame->call.totals.count = !(span->flags & SPAN_CONTINUED);
	frame->call.totals.self_ns = frame->call.totals.total_ns = duration_ns;
	frame->call.totals.flops = frame->call.totals.timed_flops = work.flops;
	frame->call.totals.flops_ns = work.flops ? duration_ns : 0;
	frame->name = span->name;
	frame->depth = span->depth;
	frame->stack = stack;
	frame->children = 0;
	frame->is_unaccounted = is_operator && !work.accounted;
	frame->has_flops = work.flops;
	frame->is_gpu_call = span_is_gpu_call(span);
	frame->within_operator = is_operator || is_nested;
	frame->awaits_work = frame->is_gpu_call && timeline_is_launch(stats->timeline, span);
	frame->has_namesake = frame->holds_gpu_call = frame->lacks_work = false;
}

void op_stats_add(struct op_stats *stats, const struct span *span, struct work work)
{
	while (stats->stack.count && vec_last(&stats->stack)->depth >= span->depth)
		close_innermost(stats);
	if (span->kind == SPAN_MEMORY)
		add_memory(stats, span);
	else if (span_is_device_work(span))
		add_device_work(stats, span);
	else if (!span_is_python(span) && span->kind != SPAN_DEVICE)
		open_frame(stats, span, work);
}

static double sort_value(const struct op_totals *totals, enum op_sort_key key)
{
	const double values[] = {
		[SORT_SELF_TIME] = (double)totals->self_ns,
		[SORT_TOTAL_TIME] = (double)totals->total_ns,
		[SORT_AVERAGE_TIME] = (double)totals->total_ns / (double)totals->count,
		[SORT_COUNT] = (double)totals->count,
		[SORT_MEMORY] = (double)totals->total_bytes,
		[SORT_SELF_MEMORY] = (double)totals->self_bytes,
		[SORT_FLOPS] = (double)totals->flops,
		[SORT_FIRST_SEEN] = 0,
		[SORT_SELF_DEVICE_TIME] = (double)totals->self_device_ns,
		[SORT_TOTAL_DEVICE_TIME] = (double)totals->total_device_ns,
		[SORT_AVERAGE_DEVICE_TIME] =
			(double)totals->total_device_ns / (double)totals->count,
		[SORT_DEVICE_MEMORY] = (double)totals->total_device_bytes,
		[SORT_SELF_DEVICE_MEMORY] = (double)totals->self_device_bytes,
	};

	return values[key];
}

static int compare_rows(const void *first, const void *second, void *key)
{
	const struct op_row *a = first, *b = second;
	double value_a = sort_value(&a->totals, *(enum op_sort_key *)key);
	double value_b = sort_value(&b->totals, *(enum op_sort_key *)key);

	if (value_a != value_b)
		return COMPARE(value_b, value_a);
	return a->first_seen_ns != b->first_seen_ns
		       ? COMPARE(a->first_seen_ns, b->first_seen_ns)
		       : COMPARE(b->totals.total_ns, a->totals.total_ns);
}

void op_stats_finish(struct op_stats *stats, enum op_sort_key key)
{
	size_t kept = 0;

	while (stats->stack.count)
		close_innermost(stats);
	vec_for_each (row, &stats->rows) {
		if (row->overlaps)
			add_whole(&row->totals, &row->absorbed);
		if (row->totals.total_ns &&
		    !row->totals.count) /* only a later piece of it is shown */
			row->totals.count = 1;
		if (row->totals.count)
			stats->rows.items[kept++] = *row;
	}
	stats->rows.count = kept;
	if (key == SORT_DEFAULT)
		key = stats->all_device_ns ? SORT_SELF_DEVICE_TIME : SORT_SELF_TIME;
	if (kept)
		qsort_r(stats->rows.items, kept, sizeof(struct op_row), compare_rows, &key);
}
