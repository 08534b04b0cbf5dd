#include "capture/placing_budget.h"

#include "base/clock.h"

/* Ctrl-C should end profbpf within a second, and removing takes as long as placing did. */
#define BUDGET_NS (500 * NS_PER_MS)
/* Workers begin anew at each epoch, so a long window earns them this share of its time. */
#define WORKERS_SHARE 50
#define SLICE_NS (150 * NS_PER_MS)
#define TRIAL_SITES 512

bool placing_budget_take_turn(struct placing_budget *budget, const void *who)
{
	if (!budget->placer)
		budget->placer = who;
	return budget->placer == who;
}

void placing_budget_follow(struct placing_budget *budget, enum budget_period period, bool *was_in,
			   bool is_in)
{
	if (is_in && !budget->in_period[period]) {
		budget->spent_ns = 0;
		budget->since_ns = clock_now_ns();
	}
	budget->in_period[period] += (size_t)(is_in - *was_in);
	*was_in = is_in;
}

bool placing_budget_affords(const struct placing_budget *budget, enum budget_user user,
			    uint64_t sites)
{
	uint64_t cost_ns = sites * budget->site_ns;

	if (budget->is_unlimited[user])
		return true;
	if (user == BUDGET_RANK)
		return budget->ranks <= 1 || cost_ns <= BUDGET_NS;
	return budget->spent_ns + cost_ns <=
	       BUDGET_NS + (clock_now_ns() - budget->since_ns) / WORKERS_SHARE;
}

size_t placing_budget_slice(const struct placing_budget *budget)
{
	return budget->site_ns ? max_u64(SLICE_NS / budget->site_ns, TRIAL_SITES) : TRIAL_SITES;
}
