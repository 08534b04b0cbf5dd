#include "analysis/module_stats.h"

void module_stats_init(struct module_stats *stats, const struct timeline *timeline)
{
	*stats = (struct module_stats){
		.timeline = timeline,
		.rows = xcalloc(timeline->modules.count + 1, sizeof(*stats->rows))};
}

void module_stats_deinit(struct module_stats *stats)
{
	vec_free(&stats->open_nodes);
	free(stats->rows);
	stats->rows = NULL;
}

/* Adding the negative of a duration takes it away. */
static void charge_backward(struct module_stats *stats, uint32_t module, uint64_t duration_ns)
{
	stats->rows[module].backward.self_ns += duration_ns;
	for (; module; module = stats->timeline->modules.items[module - 1].parent)
		stats->rows[module].backward.total_ns += duration_ns;
}

void module_stats_add(struct module_stats *stats, const struct span *span)
{
	const struct module_use *uses = stats->timeline->modules.items;
	uint64_t duration_ns = span->end_ns - span->begin_ns;

	while (stats->open_nodes.count && vec_last(&stats->open_nodes)->depth >= span->depth)
		stats->open_nodes.count--;
	if (span->kind == SPAN_MODULE) {
		uint32_t module = span->python.module;

		stats->rows[module].forward.total_ns += duration_ns;
		stats->rows[module].forward.self_ns += duration_ns;
		stats->rows[uses[module - 1].parent].forward.self_ns -= duration_ns;
	} else if (span->kind == SPAN_NODE) {
		/* Checkpointing runs a backward pass inside a node. */
		if (stats->open_nodes.count)
			charge_backward(stats, vec_last(&stats->open_nodes)->call.module,
					-duration_ns);
		charge_backward(stats, span->call.module, duration_ns);
		vec_push(&stats->open_nodes, *span);
	}
}
