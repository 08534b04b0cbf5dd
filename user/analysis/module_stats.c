#include "analysis/module_stats.h"

void module_stats_init(struct module_stats *stats, const struct timeline *timeline)
{
	*stats = (struct module_stats){timeline,
				       xcalloc(timeline->modules.count + 1, sizeof(*stats->rows))};
}

void module_stats_deinit(struct module_stats *stats)
{
	free(stats->rows);
	stats->rows = NULL;
}

void module_stats_add(struct module_stats *stats, const struct span *span)
{
	const struct module_use *uses = stats->timeline->modules.items;
	uint64_t duration_ns = span->end_ns - span->begin_ns;

	if (span->kind == SPAN_MODULE) {
		uint32_t module = span->python.module;

		stats->rows[module].forward.total_ns += duration_ns;
		stats->rows[module].forward.self_ns += duration_ns;
		stats->rows[uses[module - 1].parent].forward.self_ns -= duration_ns;
	} else if (span->kind == SPAN_NODE) {
		stats->rows[span->call.module].backward.self_ns += duration_ns;
		for (uint32_t module = span->call.module; module; module = uses[module - 1].parent)
			stats->rows[module].backward.total_ns += duration_ns;
	}
}
