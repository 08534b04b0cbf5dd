/* Time per nn.Module. A node's time in backward goes to the module whose forward made it. */
#pragma once

#include "timeline/timeline.h"

struct module_time {
	uint64_t total_ns, self_ns; /* with and without the modules that it calls */
};

struct module_row {
	struct module_time forward, backward;
};

struct module_stats {
	const struct timeline *timeline;
	struct module_row *rows; /* by the id of a module's use; row 0 is all that lies in none */
	VEC(struct span) open_nodes;
};

void module_stats_init(struct module_stats *stats, const struct timeline *timeline);
void module_stats_deinit(struct module_stats *stats);

void module_stats_add(struct module_stats *stats, const struct span *span);
