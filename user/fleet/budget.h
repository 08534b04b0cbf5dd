/* When a job is captured unasked: only arithmetic, so that every node of it comes to the same. */
#pragma once

#include "base/util.h"

struct budget_rules {
	double share; /* of a job's time that captures may cost it */
	uint64_t period_ns, duration_ns;
};

/* One trainer's. Starts zeroed. */
struct budget {
	double credit_ns;
	uint64_t estimate_ns; /* of a capture's cost; 0 until one was measured */
	uint64_t spent_ns;
};

void budget_earn(struct budget *budget, const struct budget_rules *rules, uint64_t elapsed_ns);

/* One that was asked for may be of any kind, so it says nothing of the next one's cost. */
void budget_spend(struct budget *budget, uint64_t cost_ns, bool was_asked_for);

bool budget_affords(const struct budget *budget, const struct budget_rules *rules,
		    unsigned captures);

/*
 * The first wall-clock time from `after_ns` on at which the job with that key is captured. Each
 * period has one, jittered by the key. A dear job uses every 2nd, 4th, 8th... of them, so nodes
 * that have measured different costs still agree on those of the dearest.
 */
uint64_t budget_next_start(const struct budget *budget, const struct budget_rules *rules,
			   const char *key, uint64_t after_ns);
