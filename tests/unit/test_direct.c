/* Writing past the page cache, on real files in the scratch directory. */
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/util.h"
#include "output/direct.h"
#include "unit.h"

#define LARGE (DIRECT_FROM_BYTES + 5 * DIRECT_BLOCK_BYTES + 77)
#define AN_HOUR_NS (3600 * NS_PER_S)

static char data[LARGE];

static bool is_local(int fd)
{
	struct statfs disk;

	assert_int_equal(fstatfs(fd, &disk), 0);
	return disk.f_type == EXT4_SUPER_MAGIC || disk.f_type == XFS_SUPER_MAGIC;
}

/* In pieces of any length. */
static int write_range(struct direct *file, size_t from, size_t to)
{
	uint64_t seed = to;
	int error = 0;

	for (size_t at = from, piece; at < to && !error; at += piece) {
		piece = min_u64(to - at, next_random(&seed, 3 * DIRECT_BLOCK_BYTES / 2));
		error = direct_write(file, data + at, piece);
	}
	return error;
}

static void check_and_close(struct direct *file, size_t size)
{
	cleanup_free char *found = NULL;
	size_t length;

	assert_int_equal(direct_finish(file), 0);
	assert_false(fcntl(file->fd, F_GETFL) & O_DIRECT);
	assert_int_equal(io_read_all(file->fd, 2 * LARGE, &found, &length), 0);
	assert_int_equal(length, size);
	assert_int_equal(memcmp(found, data, size), 0);
	close(file->fd);
}

TEST(a_file_of_any_length_is_whole)
{
	for (size_t edge = DIRECT_FROM_BYTES; edge < LARGE; edge += DIRECT_BLOCK_BYTES) {
		for (size_t size = edge - 1; size <= edge + 1; size++) {
			struct direct file = {.fd = io_open_scratch()};

			assert_int_equal(write_range(&file, 0, size), 0);
			check_and_close(&file, size);
		}
	}
}

TEST(blocks_go_whichever_way_has_cost_less)
{
	struct direct file = {.fd = io_open_scratch(), .uncached.ns = AN_HOUR_NS};
	const size_t turn = DIRECT_FROM_BYTES + 2 * DIRECT_BLOCK_BYTES;
	uint64_t uncached = is_local(file.fd) ? 3 * DIRECT_BLOCK_BYTES : 0;

	assert_int_equal(write_range(&file, 0, turn), 0);
	assert_int_equal(file.cached.bytes, turn);
	file.cached.ns = 100 * AN_HOUR_NS;
	file.uncached.bytes = DIRECT_BLOCK_BYTES;
	assert_int_equal(write_range(&file, turn, LARGE), 0);
	check_and_close(&file, LARGE);
	assert_int_equal(file.cached.bytes, LARGE - uncached);
}

TEST(a_descriptor_that_was_written_to_before_is_appended_to)
{
	struct direct file = {.fd = io_open_scratch()};

	assert_int_equal(io_write(file.fd, data, 5), 0);
	assert_int_equal(write_range(&file, 5, LARGE), 0);
	check_and_close(&file, LARGE);
}

TEST(a_failure_is_told_wherever_it_comes)
{
	const size_t limits[] = {
		DIRECT_FROM_BYTES - 1,	  DIRECT_FROM_BYTES, DIRECT_FROM_BYTES + 4096,
		DIRECT_FROM_BYTES + 4097, LARGE - 78,	     LARGE - 1};
	struct rlimit before;

	signal(SIGXFSZ, SIG_IGN);
	getrlimit(RLIMIT_FSIZE, &before);
	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		struct direct file = {.fd = io_open_scratch()};

		setrlimit(RLIMIT_FSIZE, &(struct rlimit){limits[i], before.rlim_max});

		int writing = write_range(&file, 0, LARGE), finishing = direct_finish(&file);

		setrlimit(RLIMIT_FSIZE, &before);
		assert_int_equal(writing ? writing : finishing, -EFBIG);
		close(file.fd);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_file_of_any_length_is_whole),
		cmocka_unit_test(blocks_go_whichever_way_has_cost_less),
		cmocka_unit_test(a_descriptor_that_was_written_to_before_is_appended_to),
		cmocka_unit_test(a_failure_is_told_wherever_it_comes),
	};
	uint64_t seed = 1;

	for (size_t i = 0; i < LARGE; i++)
		data[i] = (char)next_random(&seed, 256);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
