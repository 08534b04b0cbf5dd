/*
 * Attaching has three moments: markers are seen, then stacks become readable, then steps count.
 * Wherever in a loop each falls, a window must hold the same.
 *
 * An epoch is written as its markers. T and U fetch a training batch, each at its own line, and V
 * and W a validation batch; in lower case they find the loader's end. r is a seed and B backward.
 */
#include <ctype.h>

#include "base/clock.h"
#include "capture/steps.h"
#include "capture/windows.h"
#include "ignoring.h"
#include "unit.h"

#define EPOCHS_PLAYED 6
#define LONGEST 64

/* A marker's time tells its position in the run. */
#define TIME_OF(position) (((uint64_t)(position) + 1) * 20 * NS_PER_MS)
#define POSITION_OF(time_ns) ((time_ns) / TIME_OF(0) - 1)

struct attach {
	size_t markers, stacks, counting; /* positions */
};

static const struct window_options TWO_EPOCHS = {
	.schedule = {.active = SCHEDULE_ENDLESS, .repeat = 1}, .epoch_limit = 2};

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

static void feed(struct steps *steps, char letter, bool has_stack, uint64_t time_ns)
{
	struct marker_event event = {.at.time_ns = time_ns, .begin_ns = time_ns, .tid = 1};

	if (letter == 'r' || letter == 'B') {
		event.kind = letter == 'r' ? MARKER_SEED : MARKER_BACKWARD;
	} else {
		event.kind = MARKER_BATCH;
		event.site.id = has_stack ? (uint32_t)tolower(letter) : 0;
	}
	steps_feed(steps, &event);
	event.at.time_ns += 10 * NS_PER_US;
	event.is_end = true;
	if (event.site.id)
		event.outcome = isupper(letter) ? FETCH_BATCH : FETCH_EXHAUSTED;
	if (event.kind != MARKER_SEED)
		steps_feed(steps, &event);
}

static struct recording *record(const char *epoch, const struct window_options *options,
				struct attach from)
{
	const struct probe_state armed = {.last_removed_ns = NEVER};
	cleanup(windows_deinit) struct windows windows;
	cleanup(steps_destroy) struct steps *steps = steps_create(
		(struct step_choice){.phases =
					     options->evaluates ? PHASE_BIT(PHASE_VALIDATION) : 0},
		(struct steps_listener){on_boundary, on_revise, on_restart, &windows, NULL});
	size_t length = strlen(epoch);

	windows_init(&windows, options, &armed,
		     (struct windows_listener){ignore_step, ignore_close, NULL});
	for (size_t i = from.markers; i < from.counting + EPOCHS_PLAYED * length; i++) {
		if (i == from.counting)
			windows_start(&windows, TIME_OF(i));
		feed(steps, epoch[i % length], i >= from.stacks, TIME_OF(i));
	}
	assert_int_equal(windows.queue.count, 1);
	return windows_take(&windows, NEVER, true, true);
}

/* The first letter of the step's phase, or '?' if its markers belie that. */
static char judge(const char *epoch, const struct step *step)
{
	size_t backward = 0, validated = 0;

	for (size_t i = POSITION_OF(step->begin_ns); i < POSITION_OF(step->end_ns); i++) {
		backward += epoch[i % strlen(epoch)] == 'B';
		validated += strchr("VW", epoch[i % strlen(epoch)]) != NULL;
	}
	if (step->phase == PHASE_TRAIN)
		return backward && !validated ? 't' : '?';
	return step->phase == PHASE_VALIDATION && !backward && validated == 1 ? 'v' : '?';
}

/* The limit that docs/steps.md states: it cannot be told from a second training loader's. */
static bool begins_at_lone_validation(const char *epoch, struct attach from)
{
	size_t at = from.stacks % strlen(epoch);

	return from.counting == from.stacks && epoch[at] == 'V' && tolower(epoch[at + 1]) != 'v';
}

/* `expected` has a letter for each step. If it is NULL, they need only be what they claim. */
static void check(const char *epoch, const struct window_options *options, const char *expected)
{
	size_t length = strlen(epoch);

	for (size_t i = 0; i < length * length * length * 2; i++) {
		struct attach from = {.markers = i % length};
		char found[LONGEST] = "";

		from.stacks = from.markers + i / length / length;
		from.counting = from.stacks + i / length % length;
		if (begins_at_lone_validation(epoch, from))
			continue;

		cleanup(recording_free) struct recording *recording = record(epoch, options, from);

		assert_non_null(recording);
		assert_in_range(recording->steps.count, 1, LONGEST - 1);
		vec_for_each (step, &recording->steps)
			found[strlen(found)] = judge(epoch, step);
		if (expected ? strcmp(found, expected) != 0 : strchr(found, '?') != NULL)
			fail_msg("%s: markers from %zu, stacks from %zu and steps from %zu gave %s",
				 epoch, from.markers, from.stacks, from.counting, found);
	}
}

TEST(epochs_of_training_alone)
{
	check("rTBTBTBt", &TWO_EPOCHS, "tttttt");
	check("TBTBTBt", &TWO_EPOCHS, "tttttt"); /* persistent workers draw no seed */
	check("rrTUBTUBt", &TWO_EPOCHS, "tttt"); /* two loaders */
	check("tUBTBTB", &TWO_EPOCHS, "tttttt"); /* a handler of StopIteration fetches */
	check("TTBBTtB", &TWO_EPOCHS, "tttt");	 /* batches are gathered ahead */
}

TEST(epochs_with_validation_between)
{
	check("rTBTBTBtrVVVv", &TWO_EPOCHS, "tttvvvttt");
	check("TBTBTBtVVVv", &TWO_EPOCHS, "tttvvvttt");
	check("rTBTBTBtrVv", &TWO_EPOCHS, "tttvttt");
	check("TBTBtVVvWWw", &TWO_EPOCHS, "ttvvvvtt");
}

TEST(epochs_of_loops_that_break_off)
{
	check("rTBTBTBtrVVV", &TWO_EPOCHS, "tttvvvttt");
	check("rTBTBTBrVVVv", &TWO_EPOCHS, "tttvvvttt");
	check("rTBTBTBrVVV", &TWO_EPOCHS, "tttvvvttt");
}

TEST(epochs_with_validation_within)
{
	check("rTBTBrVVVvTBt", &TWO_EPOCHS, "ttvvvtttvvvt");
	check("TBTBVVVvTBt", &TWO_EPOCHS, "ttvvvtttvvvt");
	check("rTBTBrVVVTBt", &TWO_EPOCHS, "ttvvvtttvvvt");
	check("rTBTBrVvTBt", &TWO_EPOCHS, "ttvtttvt");
}

TEST(validation_that_first_shows_in_the_window)
{
	struct window_options one_epoch = TWO_EPOCHS;

	one_epoch.epoch_limit = 1;
	check("rTBTBtrVVv", &one_epoch, "tt");
	check("rTBrVVvTBt", &one_epoch, "tvvt");
}

TEST(an_epoch_whose_end_is_seen_first_is_followed_at_once)
{
	const struct attach at_its_end = {4, 4, 4};
	cleanup(recording_free) struct recording *alone = record("TBTBt", &TWO_EPOCHS, at_its_end);
	cleanup(recording_free) struct recording *validated =
		record("TBTBtVVv", &TWO_EPOCHS, at_its_end);

	assert_int_equal(POSITION_OF(alone->begin.time_ns), 4);
	assert_int_equal(POSITION_OF(validated->begin.time_ns), 7);
}

TEST(scheduled_steps_are_of_the_phase_that_they_claim)
{
	for (int i = 0; i < 4; i++) {
		const struct window_options options = {
			.schedule = {.warmup = i % 2, .active = 4, .repeat = 1},
			.evaluates = i / 2};

		check("rTBTBtrVVVv", &options, NULL);
		check("TBVVvTBt", &options, NULL);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(epochs_of_training_alone),
		cmocka_unit_test(epochs_with_validation_between),
		cmocka_unit_test(epochs_of_loops_that_break_off),
		cmocka_unit_test(epochs_with_validation_within),
		cmocka_unit_test(validation_that_first_shows_in_the_window),
		cmocka_unit_test(an_epoch_whose_end_is_seen_first_is_followed_at_once),
		cmocka_unit_test(scheduled_steps_are_of_the_phase_that_they_claim),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
