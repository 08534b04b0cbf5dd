#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include "base/io.h"
#include "target/site_cache.h"
#include "unit.h"

static char directory[] = "/var/tmp/profbpf-test-XXXXXX";
static struct process self;
static struct library library;
static struct site_key key;

static struct site_key key_now(enum site_query_kind kind)
{
	return site_cache_key(&self, &library, (struct site_query){.kind = kind});
}

static bool is_found(struct site_key wanted)
{
	cleanup(sites_free) struct sites sites = {0};

	return site_cache_read(directory, &wanted, &sites);
}

static char *entry_path(void)
{
	cleanup_free char *pattern = xasprintf("%s/*", directory);
	glob_t found;

	assert_int_equal(glob(pattern, 0, NULL, &found), 0);

	char *path = xstrdup(found.gl_pathv[0]);

	globfree(&found);
	return path;
}

static int keep_one(__attribute__((unused)) void **state)
{
	cleanup(sites_free) struct sites sites = {0};

	memset(strrchr(directory, '-') + 1, 'X', 6);
	library.fd = io_open_scratch();
	if (!mkdtemp(directory) || process_open(&self, getpid()) || io_write(library.fd, "a", 1))
		return -1;
	vec_push(&sites.list,
		 (struct site){.offset = 4096, .name = names_add(&sites.operators, "mm", 2)});
	key = key_now(QUERY_OPERATORS);
	site_cache_write(directory, &key, &sites);
	return 0;
}

static int remove_all(__attribute__((unused)) void **state)
{
	cleanup_free char *path = entry_path();

	process_close(&self);
	library_close(&library);
	return unlink(path) || rmdir(directory);
}

TEST(an_entry_answers_its_own_query_alone)
{
	cleanup(sites_free) struct sites sites = {0};
	struct site_key other_build = key;

	other_build.program++;
	assert_true(site_cache_read(directory, &key, &sites));
	assert_int_equal(sites.list.items->offset, 4096);
	assert_string_equal(names_get(&sites.operators, 0)->text, "mm");
	assert_true(is_found(key_now(QUERY_OPERATORS)));
	assert_false(is_found(key_now(QUERY_MARKERS)));
	assert_false(is_found(other_build));
}

TEST(a_file_that_was_rewritten_and_backdated_is_another)
{
	struct stat before, after;

	assert_int_equal(fstat(library.fd, &before), 0);
	do { /* until the file system's clock has ticked */
		assert_int_equal(io_write_at(library.fd, "b", 1, 0), 0);
		assert_int_equal(
			futimens(library.fd, (struct timespec[]){before.st_atim, before.st_mtim}),
			0);
		assert_int_equal(fstat(library.fd, &after), 0);
	} while (after.st_ctim.tv_nsec == before.st_ctim.tv_nsec);
	assert_false(is_found(key_now(QUERY_OPERATORS)));
}

TEST(an_entry_that_is_cut_short_is_a_miss)
{
	cleanup_free char *path = entry_path();
	struct stat status;

	assert_int_equal(stat(path, &status), 0);
	for (off_t size = status.st_size - 1; size >= 0; size--) {
		assert_int_equal(truncate(path, size), 0);
		assert_false(is_found(key));
	}
}

TEST(a_directory_that_others_can_write_to_is_not_read)
{
	assert_int_equal(chmod(directory, 0770), 0);
	assert_false(is_found(key));
}

#define WITH_ENTRY(test) cmocka_unit_test_setup_teardown(test, keep_one, remove_all)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_ENTRY(an_entry_answers_its_own_query_alone),
		WITH_ENTRY(a_file_that_was_rewritten_and_backdated_is_another),
		WITH_ENTRY(an_entry_that_is_cut_short_is_a_miss),
		WITH_ENTRY(a_directory_that_others_can_write_to_is_not_read),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
