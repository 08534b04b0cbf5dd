/*
 * Attaching has three moments: markers are seen, then stacks become readable, then steps count.
 * Wherever in a loop each falls, two epochs must come out the same.
 *
 * An epoch is written as its markers: T and V fetch a batch from the training and the validation
 * loader, t and v find that loader's end, r is a seed and B a backward pass.
 */
#include "base/clock.h"
#include "capture/steps.h"
#include "capture/windows.h"
#include "unit.h"

#define EPOCHS_PLAYED 8
#define LONGEST 64

struct attach {
	size_t markers, stacks, counting; /* positions in the run */
};

static void on_boundary(void *windows, struct moment at, struct step_role role)
{
	windows_boundary(windows, at, role);
}

static void on_revise(void *windows, struct step_role role)
{
	windows_revise(windows, role);
}

static void on_restart(void *windows)
{
	windows_restart(windows);
}

static void ignore_step(void *context, uint64_t number, enum step_action action)
{
	(void)context, (void)number, (void)action;
}

static void ignore_close(void *context, struct recording *recording)
{
	(void)context, (void)recording;
}

/* Returns the time at which the next marker comes. */
static uint64_t feed(struct steps *steps, char letter, bool has_stack, struct moment at)
{
	bool is_fetch = strchr("TtVv", letter), has_batch = strchr("TV", letter);
	struct marker_event event = {
		.at = at,
		.begin_ns = at.time_ns,
		.tid = 1,
		.kind = is_fetch ? MARKER_BATCH : (letter == 'B' ? MARKER_BACKWARD : MARKER_SEED),
		.site.id = is_fetch && has_stack ? 1 + !strchr("Tt", letter) : 0,
	};

	steps_feed(steps, &event);
	event.at.time_ns += 10 * NS_PER_US;
	event.is_end = true;
	if (is_fetch && has_stack)
		event.outcome = has_batch ? FETCH_BATCH : FETCH_EXHAUSTED;
	if (event.kind != MARKER_SEED)
		steps_feed(steps, &event);
	return event.at.time_ns + (has_batch ? 20 * NS_PER_MS : 10 * NS_PER_US);
}

/* `phases` gets the first letter of each recorded step's. Returns where the window begins. */
static size_t record_two_epochs(const char *epoch, struct attach from, char phases[LONGEST])
{
	const struct window_options options = {
		.schedule = {.active = SCHEDULE_ENDLESS, .repeat = 1}, .epoch_limit = 2};
	const struct probe_state armed = {.last_removed_ns = NEVER};
	cleanup(windows_deinit) struct windows windows;
	cleanup(steps_destroy) struct steps *steps =
		steps_create((struct step_choice){0},
			     (struct steps_listener){on_boundary, on_revise, on_restart, &windows});
	size_t length = strlen(epoch);
	uint64_t time_ns = NS_PER_S;

	windows_init(&windows, &options, &armed,
		     (struct windows_listener){ignore_step, ignore_close, NULL});
	for (size_t i = from.markers; i < EPOCHS_PLAYED * length; i++) {
		if (i == from.counting)
			windows_start(&windows, time_ns);
		time_ns = feed(steps, epoch[i % length], i >= from.stacks,
			       (struct moment){time_ns, i});
	}
	assert_int_equal(windows.queue.count, 1);
	vec_for_each (step, &windows.queue.items[0]->steps) {
		assert_in_range(strlen(phases), 0, LONGEST - 2);
		phases[strlen(phases)] = phase_name(step->phase)[0];
	}
	return windows.queue.items[0]->begin.spool_offset;
}

static void check(const char *epoch, const char *expected)
{
	size_t length = strlen(epoch);

	for (size_t i = 0; i < length * length * length * 2; i++) {
		struct attach from = {.markers = i % length};
		char phases[LONGEST] = "";

		from.counting = from.stacks = from.markers + i / length / length;
		from.counting += i / length % length;
		record_two_epochs(epoch, from, phases);
		if (strcmp(phases, expected) != 0)
			fail_msg("%s: markers from %zu, stacks from %zu and steps from %zu gave %s",
				 epoch, from.markers, from.stacks, from.counting, phases);
	}
}

TEST(training_alone)
{
	check("rTBTBTBt", "tttttt");
	check("TBTBTBt", "tttttt"); /* persistent workers draw no seed */
}

TEST(validation_that_runs_its_loader_out)
{
	check("rTBTBTBtrVVVv", "tttvvvttt");
	check("TBTBTBtVVVv", "tttvvvttt");
	check("rTBTBTBtrVv", "tttvttt");
}

TEST(loops_that_break_off)
{
	check("rTBTBTBtrVVV", "tttvvvttt");
	check("rTBTBTBrVVVv", "tttvvvttt");
	check("rTBTBTBrVVV", "tttvvvttt");
}

TEST(validation_within_an_epoch)
{
	check("rTBTBrVVVvTBt", "ttvvvtttvvvt");
	check("TBTBVVVvTBt", "ttvvvtttvvvt");
	check("rTBTBrVVVTBt", "ttvvvtttvvvt");
	check("rTBTBrVvTBt", "ttvtttvt");
}

TEST(an_epoch_whose_end_is_seen_first_is_followed_at_once)
{
	const struct attach at_its_end = {4, 4, 4};

	assert_int_equal(record_two_epochs("TBTBt", at_its_end, (char[LONGEST]){0}), 4);
	assert_int_equal(record_two_epochs("TBTBtVVv", at_its_end, (char[LONGEST]){0}), 7);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(training_alone),
		cmocka_unit_test(validation_that_runs_its_loader_out),
		cmocka_unit_test(loops_that_break_off),
		cmocka_unit_test(validation_within_an_epoch),
		cmocka_unit_test(an_epoch_whose_end_is_seen_first_is_followed_at_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
