/* What the DataLoader's workers and the prefetching threads did while the loop waited for data. */
#pragma once

#include "analysis/activity.h"

struct loaders {
	unsigned workers;			/* that were at work at a time */
	unsigned cpu_percent, runnable_percent; /* of their time, less that behind profbpf */
	uint32_t line;				/* where they mostly worked, or 0 */
	bool restarts_dominate; /* most of the wait is for workers to end and start */
};

struct loaders loaders_measure(const struct activity *activity);
