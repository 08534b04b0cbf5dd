#include <errno.h>
#include <fcntl.h>

#include "base/io.h"
#include "timeline/packing.h"
#include "timeline/sorter.h"
#include "unit.h"

/* Its name is its number, from which all else follows. Many are equal, or share some words. */
static struct span numbered(uint32_t number)
{
	uint64_t seed = number;
	struct span span = {.begin_ns = next_random(&seed, 1000), .tid = 1 + number % 3};

	span.name = number;
	span.origin_ns = span.begin_ns / (1 + next_random(&seed, 2));
	span.end_ns = next_random(&seed, 2) ? UINT64_MAX : span.begin_ns;
	span.flags = (uint16_t)next_random(&seed, 2);
	span.memory = (struct span_memory){next_random(&seed, 2), -(int64_t)next_random(&seed, 2),
					   next_random(&seed, 1000), .device = (uint8_t)number};
	return span;
}

static void fill(struct sorter *sorter, uint32_t count)
{
	for (uint32_t number = 0; number < count; number++) {
		struct span span = numbered(number);

		sorter_add(sorter, &span);
	}
}

static void check_sorted(struct sorter *sorter, uint32_t count)
{
	struct span span, previous = {0};
	int status;

	for (; (status = sorter_next(sorter, &span)) > 0; previous = span, count--) {
		struct span added = numbered(span.name);
		int order = span_compare(&previous, &span);

		assert_true(order < 0 || (order == 0 && previous.name < span.name));
		assert_memory_equal(&span, &added, sizeof(span));
	}
	assert_int_equal(status, 0);
	assert_int_equal(count, 0);
}

TEST(spans_come_back_whole_and_equal_ones_in_their_order)
{
	static const uint32_t CASES[][2] = {
		{100, 0},	 {100, 1},    {100, 2},	   {100, 63},	{100, 64},
		{100, 87},	 {100, 100},  {100, 101},  {100, 5000}, {SPANS_IN_MEMORY, 100000},
		{10000, 100000}, {1000, 128}, {1000, 192}, {1000, 449},
	};

	for (size_t i = 0; i < ARRAY_SIZE(CASES); i++) {
		cleanup_fd int scratch = io_open_scratch();
		cleanup(sorter_destroy) struct sorter *sorter =
			sorter_create(scratch, CASES[i][0], NULL);

		fill(sorter, CASES[i][1]);
		check_sorted(sorter, CASES[i][1]);
	}
}

static size_t packed_size(struct span span, struct span before)
{
	char packed[MAX_PACKED_BYTES];

	span.origin_ns = span.begin_ns;

	const char *end = span_pack(packed, &span, &before);

	assert_ptr_equal(span_unpack(packed, &before), end);
	assert_memory_equal(&before, &span, sizeof(span));
	return (size_t)(end - packed);
}

TEST(only_what_fits_a_brief_becomes_one)
{
	const uint64_t at = 1ULL << 40, far = 1U << BRIEF_TIME_BITS;
	const uint32_t many = 1U << BRIEF_NAME_BITS;
	const struct span before = {at, at, .tid = 7};
	const struct span largest = {at + far - 1, at + 2 * (far - 1), .tid = 7, .name = many - 1};
	const struct span too_large[] = {
		{at + far, at + far, .tid = 7},	  {at, at + far, .tid = 7},
		{at, at, .tid = 7, .name = many}, {at, at, .tid = 8},
		{at - 1, at, .tid = 7},		  {at, at - 1, .tid = 7},
	};

	assert_int_equal(packed_size(before, before), 10);
	assert_int_equal(packed_size(largest, before), 10);
	for (size_t i = 0; i < ARRAY_SIZE(too_large); i++)
		assert_int_equal(packed_size(too_large[i], before), 26);
}

static int by_falling_name(const struct span *a, const struct span *b)
{
	return COMPARE(b->name, a->name);
}

TEST(a_given_order_holds_within_runs_and_between_them)
{
	cleanup_fd int scratch = io_open_scratch();
	cleanup(sorter_destroy) struct sorter *sorter =
		sorter_create(scratch, 100, by_falling_name);
	struct span span;
	uint32_t left = 1234;

	fill(sorter, left);
	while (sorter_next(sorter, &span) > 0)
		assert_int_equal(span.name, --left);
	assert_int_equal(left, 0);
}

TEST(two_sorters_share_a_file)
{
	cleanup_fd int scratch = io_open_scratch();
	cleanup(sorter_destroy) struct sorter *first = sorter_create(scratch, 100, NULL);
	cleanup(sorter_destroy) struct sorter *second = sorter_create(scratch, 100, NULL);

	sorter_skip(second, 1000);
	fill(second, 2000);
	fill(first, 1000);
	check_sorted(first, 1000);
	check_sorted(second, 2000);
}

static int failure_of(const char *path, uint32_t count)
{
	cleanup_fd int scratch = path ? open(path, O_RDWR | O_CLOEXEC) : io_open_scratch();
	cleanup(sorter_destroy) struct sorter *sorter = sorter_create(scratch, 100, NULL);
	struct span span;
	int status;

	fill(sorter, count);
	while ((status = sorter_next(sorter, &span)) > 0)
		continue;
	return status;
}

TEST(a_failure_does_not_pass_for_the_end)
{
	assert_int_equal(failure_of("/dev/full", 100), 0);
	assert_int_equal(failure_of("/dev/full", 1000), -ENOSPC);
	assert_int_equal(failure_of("/dev/null", 1000), -EIO);
	assert_int_equal(failure_of(NULL, 10001), -EFBIG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(spans_come_back_whole_and_equal_ones_in_their_order),
		cmocka_unit_test(only_what_fits_a_brief_becomes_one),
		cmocka_unit_test(a_given_order_holds_within_runs_and_between_them),
		cmocka_unit_test(two_sorters_share_a_file),
		cmocka_unit_test(a_failure_does_not_pass_for_the_end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
