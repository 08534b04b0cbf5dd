#include "fleet/budget.h"

#include "base/clock.h"

/* Until a capture is measured, it is taken to cost all of its time and this much more. */
#define FIRST_GUESS_NS NS_PER_S

/* Unused credit is kept for so many captures. */
#define MOST_SAVED 4

#define MAX_STRIDE (1U << 16)

static double estimate_ns(const struct budget *budget, const struct budget_rules *rules)
{
	return (double)(budget->estimate_ns ? budget->estimate_ns
					    : rules->duration_ns + FIRST_GUESS_NS);
}

void budget_earn(struct budget *budget, const struct budget_rules *rules, uint64_t elapsed_ns)
{
	if (budget->credit_ns < MOST_SAVED * estimate_ns(budget, rules))
		budget->credit_ns += rules->share * (double)elapsed_ns;
}

/* The measurement is noisy, so the estimate rises at once and falls by halves. */
void budget_spend(struct budget *budget, uint64_t cost_ns, bool was_asked_for)
{
	budget->credit_ns -= (double)cost_ns;
	budget->spent_ns += cost_ns;
	if (!was_asked_for)
		budget->estimate_ns =
			max_u64(cost_ns, max_u64(1, (budget->estimate_ns + cost_ns) / 2));
}

bool budget_affords(const struct budget *budget, const struct budget_rules *rules,
		    unsigned captures)
{
	return budget->credit_ns >= captures * estimate_ns(budget, rules);
}

/* FNV-1a and SplitMix64's last stage. Nodes with different releases must agree: never change it. */
static uint64_t hash(const char *key, uint64_t number)
{
	uint64_t value = 0xcbf29ce484222325;

	for (; *key; key++)
		value = (value ^ (unsigned char)*key) * 0x100000001b3;
	value += number * 0x9e3779b97f4a7c15;
	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

uint64_t budget_next_start(const struct budget *budget, const struct budget_rules *rules,
			   const char *key, uint64_t after_ns)
{
	double earned_ns = rules->share * (double)rules->period_ns;
	uint64_t stride = 1, slot = after_ns / rules->period_ns;
	uint64_t jitter_ms = max_u64(1, rules->period_ns / NS_PER_MS * 3 / 4);

	while (stride < MAX_STRIDE && (double)stride * earned_ns < estimate_ns(budget, rules))
		stride *= 2;
	for (slot += (hash(key, 0) - slot) % stride;; slot += stride) {
		uint64_t start_ns =
			slot * rules->period_ns + hash(key, slot) % jitter_ms * NS_PER_MS;

		if (start_ns >= after_ns)
			return start_ns;
	}
}
