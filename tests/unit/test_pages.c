#include <errno.h>
#include <sys/mman.h>

#include "agent/pages.h"
#include "unit.h"

#define SPREAD 64UL
#define MAPPED_BYTES (2 * SPREAD * PAGE_SLOTS * SMALLEST_PAGE)

static struct known_pages known;
static void *mapping;

static int map(__attribute__((unused)) void **state)
{
	pages_forget(&known);
	mapping = mmap(NULL, MAPPED_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return mapping == MAP_FAILED;
}

static int unmap(__attribute__((unused)) void **state)
{
	return munmap(mapping, MAPPED_BYTES);
}

/* At uneven distances, so that many share their first slot. */
static uint32_t count_readable(uint32_t count)
{
	uint64_t first = (uintptr_t)mapping / SMALLEST_PAGE, seed = 1;
	uint32_t readable = 0;

	for (uint32_t i = 0; i < count; i++)
		readable +=
			pages_is_readable(&known, first + i * SPREAD + next_random(&seed, SPREAD));
	return readable;
}

/* From here on, only a page that the kernel is not asked about passes for readable. */
static void forbid(void)
{
	assert_int_equal(mprotect(mapping, MAPPED_BYTES, PROT_NONE), 0);
}

TEST(no_page_is_tried_twice_until_they_are_forgotten)
{
	assert_int_equal(count_readable(MAX_KNOWN_PAGES), MAX_KNOWN_PAGES);
	forbid();
	assert_int_equal(count_readable(MAX_KNOWN_PAGES), MAX_KNOWN_PAGES);
	pages_forget(&known);
	assert_int_equal(count_readable(MAX_KNOWN_PAGES), 0);
}

TEST(there_may_be_more_pages_than_slots)
{
	assert_int_equal(count_readable(2 * PAGE_SLOTS), 2 * PAGE_SLOTS);
	forbid();
	assert_int_equal(count_readable(2 * PAGE_SLOTS), MAX_KNOWN_PAGES);
}

TEST(an_unreadable_page_is_refused_each_time_and_errno_stays)
{
	forbid();
	errno = EDOM;
	assert_int_equal(count_readable(10), 0);
	assert_int_equal(count_readable(10), 0);
	assert_false(pages_is_readable(&known, 0));
	assert_false(pages_is_readable(&known, UINT64_MAX / SMALLEST_PAGE));
	assert_int_equal(errno, EDOM);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(no_page_is_tried_twice_until_they_are_forgotten,
						map, unmap),
		cmocka_unit_test_setup_teardown(there_may_be_more_pages_than_slots, map, unmap),
		cmocka_unit_test_setup_teardown(
			an_unreadable_page_is_refused_each_time_and_errno_stays, map, unmap),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
