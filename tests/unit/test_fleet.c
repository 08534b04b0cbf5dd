#include "fleet/budget.h"
#include "fleet/net/address.h"
#include "fleet/tempo.h"
#include "target/cgroups.h"
#include "unit.h"

#define DAY_NS (86400 * NS_PER_S)

static const struct budget_rules RULES = {
	.share = 0.005, .period_ns = 600 * NS_PER_S, .duration_ns = NS_PER_S};

TEST(whatever_captures_cost_they_keep_to_the_budget)
{
	for (uint64_t seed = 1; seed <= 50; seed++) {
		struct budget budget = {0};
		uint64_t random = seed, usual_ms = 10 + next_random(&random, 20000), captures = 0;

		for (uint64_t now_ns = 0; now_ns < 7 * DAY_NS;) {
			uint64_t next_ns = budget_next_start(&budget, &RULES, "job", now_ns + 1);

			budget_earn(&budget, &RULES, next_ns - now_ns);
			now_ns = next_ns;
			if (!budget_affords(&budget, &RULES, 2))
				continue;
			budget_spend(&budget,
				     (usual_ms + next_random(&random, usual_ms)) * NS_PER_MS,
				     false);
			captures++;
		}
		assert_true((double)budget.spent_ns <= RULES.share * 7 * DAY_NS);
		assert_true(captures >= 20);
	}
}

TEST(a_node_that_can_afford_less_chooses_among_the_others_moments)
{
	const struct budget cheap = {.estimate_ns = 4 * NS_PER_S},
			    dear = {.estimate_ns = 20 * NS_PER_S};

	for (uint64_t at_ns = DAY_NS; at_ns < 2 * DAY_NS; at_ns++) {
		at_ns = budget_next_start(&dear, &RULES, "job", at_ns);
		assert_int_equal(budget_next_start(&cheap, &RULES, "job", at_ns), at_ns);
		assert_int_not_equal(budget_next_start(&cheap, &RULES, "other", at_ns), at_ns);
	}
}

static void take_steps(struct tempo *tempo, int count, uint64_t ms)
{
	while (count--) {
		uint64_t begin_ns = max_u64(tempo->latest_ns, 1);

		tempo_add(tempo, &(struct watched_step){.begin_ns = begin_ns,
							.end_ns = begin_ns + ms * NS_PER_MS,
							.phase = PHASE_TRAIN});
	}
}

TEST(a_checkpoint_is_no_slowdown_and_slower_steps_are)
{
	struct tempo tempo = {0};

	take_steps(&tempo, 200, 100);
	take_steps(&tempo, 1, 30000);
	take_steps(&tempo, 100, 100);
	assert_int_equal(tempo.turned_slow_ns, 0);
	take_steps(&tempo, 30, 200);
	assert_true(tempo.is_slow);
}

TEST(a_capture_costs_what_its_steps_took_beyond_the_usual)
{
	struct tempo tempo = {0};

	take_steps(&tempo, 100, 100);
	tempo_begin_meter(&tempo, tempo.latest_ns);
	take_steps(&tempo, 10, 130);
	tempo_end_meter(&tempo, tempo.latest_ns);
	assert_int_equal(tempo_take_cost(&tempo), -1);
	take_steps(&tempo, 1, 100);
	assert_int_equal(tempo_take_cost(&tempo), 300 * NS_PER_MS);
}

static bool holds(const char *network_text, const char *address_text)
{
	struct network network;
	struct address address;

	assert_true(network_parse(network_text, &network) && address_parse(address_text, &address));
	return network_holds(&network, &address.ip);
}

TEST(networks_hold_addresses_of_their_own_family)
{
	assert_true(holds("10.1.0.0/17", "10.1.127.255:1"));
	assert_false(holds("10.1.0.0/17", "10.1.128.0:1"));
	assert_true(holds("fd00::/8", "[fd12::1]:1"));
	assert_false(holds("0.0.0.0/0", "[fd12::1]:1"));
	assert_false(holds("10.1.0.1", "10.1.0.2:1"));
}

TEST(a_cgroup_lies_under_whole_names_only)
{
	assert_true(cgroups_lie_under("1:cpu:/\n0::/a/b\n", "/a/"));
	assert_false(cgroups_lie_under("0::/ab\n", "/a"));
	assert_false(cgroups_lie_under("0::/b:/a\n", "/a"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(whatever_captures_cost_they_keep_to_the_budget),
		cmocka_unit_test(a_node_that_can_afford_less_chooses_among_the_others_moments),
		cmocka_unit_test(a_checkpoint_is_no_slowdown_and_slower_steps_are),
		cmocka_unit_test(a_capture_costs_what_its_steps_took_beyond_the_usual),
		cmocka_unit_test(networks_hold_addresses_of_their_own_family),
		cmocka_unit_test(a_cgroup_lies_under_whole_names_only),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
