/* The captures that nobody asks for: on a period, when steps turn slow, and a dump when they stop.
 */
#pragma once

#include "fleet/orders.h"

struct sampling_options {
	struct budget_rules budget; /* with no share there are no captures, and with no period only
				       those of slow steps */
	uint64_t stall_ns;	    /* 0: no dumps */
};

/* Starts zeroed, but for the first two. */
struct sampling {
	const struct sampling_options *options;
	struct orders *orders;
	uint64_t polled_ns;
	uint64_t skipped; /* captures that were due while another ran */
};

void sampling_poll(struct sampling *sampling);
