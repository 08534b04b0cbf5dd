#include <sys/stat.h>

#include "capture/spool.h"
#include "unit.h"

#define RECORDS (UINT64_C(1) << 20)

/* Each has its number for a time. */
static void expect_next(void *context, const struct rec_header *record)
{
	uint64_t *number = context;

	if (record->time_ns != (*number)++)
		fail_msg("record %lu is not there", *number - 1);
}

static uint64_t bytes_on_disk(const struct spool *spool)
{
	struct stat status;

	assert_int_equal(fstat(spool->fd, &status), 0);
	return (uint64_t)status.st_blocks * 512;
}

TEST(reading_frees_what_is_spent_and_leaves_the_next_window)
{
	static struct spool spool;
	const uint64_t first_kept = RECORDS / 3, spent = first_kept * sizeof(struct rec_header);
	uint64_t number = 0;

	assert_int_equal(spool_open(&spool), 0);
	for (uint64_t i = 0; i < RECORDS; i++)
		spool_append(&spool,
			     &(struct rec_header){.size = sizeof(struct rec_header), .time_ns = i});
	spool_flush(&spool);

	assert_int_equal(spool_read(spool.fd, 0, spool.stored, spent, expect_next, &number), 0);
	assert_int_equal(number, RECORDS);
	assert_in_range(bytes_on_disk(&spool), 0, spool.stored - spent / 2);

	number = first_kept;
	assert_int_equal(spool_read(spool.fd, spent, spool.stored, spent, expect_next, &number), 0);
	assert_int_equal(number, RECORDS);
	spool_close(&spool);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(reading_frees_what_is_spent_and_leaves_the_next_window),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
