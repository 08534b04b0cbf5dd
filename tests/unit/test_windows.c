/* The schedule against a made-up clock. tests/e2e/test_schedule.py compares it with torch's. */
#include "capture/windows.h"
#include "ignoring.h"
#include "unit.h"

struct rig {
	struct windows windows;
	struct probe_state probes;
	uint64_t now_ns;
};

static void rig_init(struct rig *rig, struct window_options options)
{
	options.step_timeout_ns = 60 * NS_PER_S;
	rig->now_ns = NS_PER_S;
	rig->probes = *probe_set_state(NULL);
	windows_init(&rig->windows, &options, &rig->probes,
		     (struct windows_listener){ignore_step, ignore_close, NULL});
	windows_start(&rig->windows, rig->now_ns);
}

static void rig_deinit(struct rig *rig)
{
	windows_deinit(&rig->windows);
}

#define RIG(...)                                                                                   \
	cleanup(rig_deinit) struct rig rig;                                                        \
	rig_init(&rig, (struct window_options){__VA_ARGS__})

static void arm(struct rig *rig)
{
	rig->probes.complete_since_ns = rig->probes.first_placed_ns = rig->now_ns;
	rig->probes.last_removed_ns = NEVER;
}

static void disarm(struct rig *rig)
{
	rig->probes.complete_since_ns = NEVER;
	rig->probes.last_removed_ns = rig->now_ns;
}

/* Each begins after `ms`. */
static void begin_steps(struct rig *rig, int count, uint64_t ms)
{
	while (count--) {
		rig->now_ns += ms * NS_PER_MS;
		windows_boundary(&rig->windows, (struct moment){.time_ns = rig->now_ns},
				 (struct step_role){0});
	}
}

static void pass(struct rig *rig, uint64_t ms)
{
	rig->now_ns += ms * NS_PER_MS;
	windows_tick(&rig->windows, (struct moment){.time_ns = rig->now_ns});
}

static bool wanted(const struct rig *rig)
{
	return windows_want_operators(&rig->windows, rig->now_ns, 0);
}

static struct recording *take(struct rig *rig, bool hurry)
{
	return windows_take(&rig->windows, rig->now_ns, true, hurry);
}

TEST(slow_warmup_is_probed_for_one_step_only)
{
	RIG(.schedule = {.wait = 1, .warmup = 48, .active = 1, .repeat = 1});

	for (int step = 0; step < 48; step++) {
		begin_steps(&rig, 1, 1000);
		assert_false(wanted(&rig));
	}
	begin_steps(&rig, 1, 1000);
	assert_true(wanted(&rig));
}

TEST(quick_steps_are_armed_by_time)
{
	RIG(.schedule = {.wait = 1000, .warmup = 1, .active = 1, .repeat = 1});

	begin_steps(&rig, 500, 2);
	assert_false(wanted(&rig));
	begin_steps(&rig, 350, 2);
	assert_true(wanted(&rig));
}

TEST(a_late_window_moves_and_the_next_keeps_its_place)
{
	RIG(.schedule = {.wait = 4, .warmup = 1, .active = 2, .repeat = 2});

	begin_steps(&rig, 7, 10);
	rig.now_ns++;
	arm(&rig);
	begin_steps(&rig, 10, 10);

	cleanup(recording_free) struct recording *first = take(&rig, true),
						 *second = take(&rig, true);

	assert_int_equal(first->steps.items[0].number, 7);
	assert_int_equal(first->steps.count, 2);
	assert_non_null(strstr(first->warnings.items[0], "from step 5 to step 7"));
	assert_int_equal(second->steps.items[0].number, 12);
	assert_int_equal(second->warnings.count, 0);
	assert_false(wanted(&rig));
}

TEST(only_the_moments_around_the_last_window_s_end_are_the_finish)
{
	RIG(.schedule = {.active = 2, .repeat = 2});

	arm(&rig);
	for (int step = 0; step < 4; step++) {
		begin_steps(&rig, 1, 100);
		assert_false(windows_are_finishing(&rig.windows, rig.now_ns));
		assert_int_equal(windows_are_finishing(&rig.windows, rig.now_ns + 95 * NS_PER_MS),
				 step == 3);
	}
	assert_false(windows_are_finishing(&rig.windows, rig.now_ns + NS_PER_S)); /* it hangs */
	windows_revise(&rig.windows, (struct step_role){.is_aside = true});
	assert_false(windows_are_finishing(&rig.windows, rig.now_ns + 95 * NS_PER_MS));
	windows_revise(&rig.windows, (struct step_role){0});
	begin_steps(&rig, 1, 100);
	assert_true(windows_are_finishing(&rig.windows, rig.now_ns));
	assert_false(windows_are_finishing(&rig.windows, rig.now_ns + NS_PER_S));
	for (struct recording *taken; (taken = take(&rig, true));)
		recording_free(&taken);
	assert_false(windows_are_finishing(&rig.windows, rig.now_ns));
}

TEST(only_unprobed_steps_are_the_baseline)
{
	RIG(.schedule = {.active = 2, .repeat = 1});

	arm(&rig);
	begin_steps(&rig, 4, 30);
	disarm(&rig);
	assert_null(take(&rig, false));
	begin_steps(&rig, 3, 10);

	cleanup(recording_free) struct recording *recording = take(&rig, false);

	assert_int_equal(recording->unrecorded_steps, 3);
	assert_int_equal(recording->unrecorded_step_ns, 10 * NS_PER_MS);
}

TEST(a_cut_keeps_the_unfinished_step)
{
	RIG(.schedule = {.active = 5, .repeat = 1});

	arm(&rig);
	begin_steps(&rig, 2, 10);
	windows_cut(&rig.windows, (struct moment){.time_ns = rig.now_ns + 5}, "reason");

	cleanup(recording_free) struct recording *recording = take(&rig, true);

	assert_string_equal(recording->partial, "reason");
	assert_int_equal(recording->steps.count, 2);
	assert_true(recording->steps.items[0].whole);
	assert_false(recording->steps.items[1].whole);
}

TEST(no_steps_lead_to_a_time_window)
{
	RIG(.schedule = {.wait = 1, .warmup = 1, .active = 3, .repeat = 1});

	pass(&rig, 59000);
	assert_false(wanted(&rig));
	pass(&rig, 1000);
	assert_true(wanted(&rig));
	arm(&rig);
	pass(&rig, 1);
	pass(&rig, 4000);

	cleanup(recording_free) struct recording *recording = take(&rig, false);

	assert_int_equal(recording->end.time_ns - recording->begin.time_ns, FALLBACK_WINDOW_NS);
	assert_null(recording->partial);
}

TEST(a_stall_between_cycles_takes_the_probes_out)
{
	RIG(.schedule = {.wait = 1, .active = 1});

	arm(&rig);
	begin_steps(&rig, 3, 10);
	assert_true(wanted(&rig));
	pass(&rig, 61000);
	assert_false(wanted(&rig));
	begin_steps(&rig, 1, 10);
	assert_true(wanted(&rig));
}

TEST(waiting_for_a_first_step_has_a_price_limit)
{
	RIG(.schedule = {.wait = 1, .warmup = 1, .active = 3, .repeat = 1}, .from_start = true);

	assert_true(wanted(&rig));
	assert_false(windows_want_operators(&rig.windows, rig.now_ns, 10000000));
}

TEST(a_first_step_longer_than_the_timeout_is_waited_for)
{
	RIG(.schedule = {.wait = 1, .warmup = 1, .active = 3, .repeat = 1});

	begin_steps(&rig, 1, 10);
	pass(&rig, 90000);
	assert_false(rig.windows.fell_back);
	begin_steps(&rig, 1, 10);
	pass(&rig, 90000);
	assert_true(wanted(&rig));
}

TEST(a_validation_pass_before_the_window_is_not_probed)
{
	RIG(.schedule = {.wait = 1, .warmup = 1, .active = 3, .repeat = 1});

	begin_steps(&rig, 2, 10);
	pass(&rig, 1000);
	assert_true(wanted(&rig));
	assert_false(windows_want_operators(&rig.windows, rig.now_ns, 10000000));
}

TEST(recordings_that_nobody_takes_do_not_pile_up)
{
	RIG(.schedule = {.active = 1});

	arm(&rig);
	begin_steps(&rig, 10000, 1);
	assert_in_range(rig.windows.queue.count, 1, 100);
	assert_false(wanted(&rig));
}

/* Whenever the probes come, a window has its steps whole and in a row, and no sooner than due. */
TEST(any_schedule_with_late_probes_gives_whole_windows)
{
	for (uint64_t seed = 1; seed <= 2000; seed++) {
		uint64_t random = seed, armed_ns[200] = {0}, next_free = 0;
		struct schedule schedule = {.wait = next_random(&random, 4),
					    .warmup = next_random(&random, 4),
					    .active = 1 + next_random(&random, 4),
					    .repeat = 1 + next_random(&random, 4),
					    .skip_first = next_random(&random, 4)};
		RIG(.schedule = schedule);

		for (size_t step = 0; step < ARRAY_SIZE(armed_ns); step++) {
			if (!wanted(&rig))
				disarm(&rig);
			else if (rig.probes.complete_since_ns == NEVER && !next_random(&random, 3))
				arm(&rig);
			armed_ns[step] = rig.probes.complete_since_ns;
			begin_steps(&rig, 1, 1 + next_random(&random, 500));
		}
		for (uint64_t cycle = 0; cycle < schedule.repeat; cycle++) {
			cleanup(recording_free) struct recording *window = take(&rig, true);

			assert_non_null(window);
			assert_int_equal(window->steps.count, schedule.active);

			uint64_t first = window->steps.items[0].number,
				 at_ns = window->begin.time_ns;
			uint64_t due = schedule_first_active(&schedule, cycle);

			assert_true(first >= max_u64(due, next_free));
			assert_int_equal(window->warnings.count, first > due);
			next_free = first;
			vec_for_each (step, &window->steps) {
				assert_true(step->whole && step->begin_ns == at_ns);
				assert_int_equal(step->number, next_free++);
				assert_true(armed_ns[step->number + 1] <= window->begin.time_ns);
				at_ns = step->end_ns;
			}
			assert_int_equal(at_ns, window->end.time_ns);
		}
		assert_null(take(&rig, true));
		assert_false(wanted(&rig));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_schedule_with_late_probes_gives_whole_windows),
		cmocka_unit_test(slow_warmup_is_probed_for_one_step_only),
		cmocka_unit_test(quick_steps_are_armed_by_time),
		cmocka_unit_test(a_late_window_moves_and_the_next_keeps_its_place),
		cmocka_unit_test(only_the_moments_around_the_last_window_s_end_are_the_finish),
		cmocka_unit_test(only_unprobed_steps_are_the_baseline),
		cmocka_unit_test(a_cut_keeps_the_unfinished_step),
		cmocka_unit_test(no_steps_lead_to_a_time_window),
		cmocka_unit_test(a_stall_between_cycles_takes_the_probes_out),
		cmocka_unit_test(waiting_for_a_first_step_has_a_price_limit),
		cmocka_unit_test(a_first_step_longer_than_the_timeout_is_waited_for),
		cmocka_unit_test(a_validation_pass_before_the_window_is_not_probed),
		cmocka_unit_test(recordings_that_nobody_takes_do_not_pile_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
