/* What writes a trace without printf, against printf. */
#include <inttypes.h>

#include "base/clock.h"
#include "output/chrome_events.h"
#include "unit.h"

static void check_number(uint64_t number)
{
	char text[DIGITS_ROOM], expected[sizeof(text)];

	snprintf(expected, sizeof(expected), "%" PRIu64, number);
	*digits_put(text, number) = '\0';
	assert_string_equal(text, expected);
}

TEST(numbers_read_as_printf_writes_them)
{
	for (uint64_t group = 0; group < 1000; group++) {
		check_number(group);
		check_number(group * 1001);
		check_number(group * UINT64_C(1001001001001001));
	}
	for (uint64_t power = 1, digits = 1; digits <= 20; power *= 10, digits++) {
		const uint64_t numbers[] = {power - 1, power, power + 1, UINT64_MAX / power};

		for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
			check_number(numbers[i]);
	}
}

static void print_time(FILE *out, const char *key, uint64_t ns)
{
	fprintf(out, ", \"%s\": %" PRIu64, key, ns / NS_PER_US);
	if (ns % NS_PER_US)
		fprintf(out, ".%03u", (unsigned)(ns % NS_PER_US));
}

static void check_times(bool from_agent)
{
	static const uint64_t TIMES[] = {
		0,	   1,	    999,     1000,    1010,	 999999,	   1000000,
		1000001,   1001000, 1999999, 2000000, 999999999, 7714379095549220, 7714379095000000,
		UINT64_MAX};
	static const struct track TRACKS[] = {{0, 0}, {0, 7}, {7, 7}, {INT64_MIN, INT64_MIN}};
	const uint64_t grain_ns = from_agent ? 1 : NS_PER_US;
	const struct recording recording = {.from_agent = from_agent};
	const struct timeline timeline = {.recording = &recording};
	struct text_buffer quick, plain;
	struct chrome_events events;
	FILE *expected = text_buffer_open(&plain);
	uint64_t seed = 1;

	chrome_events_init(&events, text_buffer_open(&quick), &timeline);
	for (int i = 0; i < 10000; i++) {
		struct track track = TRACKS[next_random(&seed, ARRAY_SIZE(TRACKS))];
		uint64_t begin_ns = TIMES[next_random(&seed, ARRAY_SIZE(TIMES))];
		uint64_t end_ns = max_u64(begin_ns, TIMES[next_random(&seed, ARRAY_SIZE(TIMES))]);

		chrome_write_place(&events, track, begin_ns);
		chrome_write_duration(&events, begin_ns, end_ns);
		fprintf(expected, ", \"pid\": %" PRId64 ", \"tid\": %" PRId64, track.pid,
			track.tid);
		print_time(expected, "ts", begin_ns / grain_ns * grain_ns);
		print_time(expected, "dur", (end_ns / grain_ns - begin_ns / grain_ns) * grain_ns);
	}
	chrome_stream(&events);
	chrome_events_deinit(&events);

	cleanup_free char *found = text_buffer_close(&quick);
	cleanup_free char *wanted = text_buffer_close(&plain);

	assert_string_equal(found, wanted);
}

TEST(an_events_place_does_not_depend_on_the_one_before)
{
	check_times(true);
	check_times(false);
}

TEST(a_batch_keeps_the_order_of_pieces_of_any_length)
{
	struct text_buffer batched, plain;
	struct batch batch = {.out = text_buffer_open(&batched)};
	FILE *expected = text_buffer_open(&plain);

	for (int length = 1; length < 3 * (int)sizeof(batch.text); length += 1 + length / 50) {
		cleanup_free char *piece = xasprintf("%*d", length, length);

		batch_add_text(&batch, piece);
		batch_add_number(&batch, " and ", UINT64_MAX);
		fprintf(expected, "%s and %" PRIu64 "%s", piece, UINT64_MAX, length % 7 ? "" : ".");
		if (length % 7 == 0)
			fputc('.', batch_flush(&batch));
	}
	batch_flush(&batch);

	cleanup_free char *found = text_buffer_close(&batched);
	cleanup_free char *wanted = text_buffer_close(&plain);

	assert_string_equal(found, wanted);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(numbers_read_as_printf_writes_them),
		cmocka_unit_test(an_events_place_does_not_depend_on_the_one_before),
		cmocka_unit_test(a_batch_keeps_the_order_of_pieces_of_any_length),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
