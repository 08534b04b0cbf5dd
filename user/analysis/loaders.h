/* What the DataLoader's workers and the prefetching threads did while the loop waited for data. */
#pragma once

#include "analysis/activity.h"

struct loaders {
	unsigned workers, cpu_percent; /* how many ran at a time, and their mean */
	uint32_t line;		       /* where they mostly worked, or 0 */
	bool restarts_dominate;	       /* most of the wait is for workers to end and start */
};

struct loaders loaders_measure(const struct activity *activity);
