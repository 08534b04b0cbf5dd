#include <errno.h>
#include <fcntl.h>
#include <libgen.h>

#include "base/io.h"
#include "base/util.h"
#include "target/flow.h"
#include "target/schemas.h"
#include "unit.h"

static const char *directory;

struct fixture {
	int fd;
	struct elf_file *elf;
};

static struct fixture open_fixture(const char *architecture)
{
	cleanup_free char *path = xasprintf("%s/../fixtures/flow_%s.so", directory, architecture);
	struct fixture fixture = {.fd = open(path, O_RDONLY)};

	assert_int_equal(elf_file_open(fixture.fd, &fixture.elf), 0);
	return fixture;
}

static void close_fixture(struct fixture *fixture)
{
	elf_file_close(&fixture->elf);
	fd_close(&fixture->fd);
}

static uint64_t address_of(const struct elf_file *elf, const char *name, const char *suffix)
{
	cleanup_free char *wanted = xasprintf("%s%s", name, suffix);
	struct elf_symbol function;

	for (size_t cursor = 0; elf_file_next_symbol(elf, &cursor, &function);) {
		if (strcmp(function.name, wanted) == 0)
			return function.address;
	}
	return 0;
}

static void check_marks(const struct elf_file *elf, const char *name)
{
	uint64_t function = address_of(elf, name, "");
	uint64_t first = address_of(elf, name, ".exit0"), second = address_of(elf, name, ".exit1");
	struct flow_point entry, exits[FLOW_MAX_EXITS];

	print_message("%s\n", name);
	assert_int_equal(flow_find_entry(elf, function, true, &entry), 0);
	assert_int_equal(entry.address, address_of(elf, name, ".entry"));
	assert_int_equal(flow_find_exits(elf, function, EXIT_AFTER_CALLS, exits), second ? 2 : 1);
	assert_int_equal(second ? min_u64(exits[0].address, exits[1].address) : exits[0].address,
			 first);
	if (second)
		assert_int_equal(max_u64(exits[0].address, exits[1].address), second);
}

static void check_common(const struct elf_file *elf)
{
	uint64_t return_address = address_of(elf, "releases", ".return");
	struct flow_point points[FLOW_MAX_EXITS];

	check_marks(elf, "clobbers");
	assert_int_equal(flow_find_exits(elf, address_of(elf, "jumps_through_register", ""),
					 EXIT_AFTER_CALLS, points),
			 -ENOEXEC);

	assert_int_equal(flow_find_after_call(elf, return_address, points), 0);
	assert_int_equal(points[0].address, address_of(elf, "releases", ".site"));
	/* What a corrupt stack could offer: mid-instruction, not after a call, not code. */
	assert_int_equal(flow_find_after_call(elf, return_address + 1, points), -ENOEXEC);
	assert_int_equal(
		flow_find_after_call(elf, address_of(elf, "releases", ".no_return"), points),
		-ENOEXEC);
	assert_int_equal(flow_find_after_call(elf, 0, points), -ENOEXEC);
}

TEST(x86_64_sites)
{
	static const char *const NAMES[] = {"rare_last_branch", "protected",   "cold_rejoins",
					    "loop_at_end",	"two_returns", "chained_returns"};
	cleanup(close_fixture) struct fixture fixture = open_fixture("x86_64");

	for (size_t i = 0; i < ARRAY_SIZE(NAMES); i++)
		check_marks(fixture.elf, NAMES[i]);
	check_common(fixture.elf);
}

static void check_busy(const struct elf_file *elf, const char *name, bool with_arguments,
		       const char *mark)
{
	struct flow_point entry, exits[FLOW_MAX_EXITS];

	print_message("%s\n", name);
	assert_int_equal(
		flow_find_busy(elf, address_of(elf, name, ""), with_arguments, &entry, exits), 1);
	assert_int_equal(entry.address, address_of(elf, name, mark));
	assert_int_equal(entry.stack_used,
			 entry.address == address_of(elf, name, ".branch") ? 2 * 8 + 0x98 : 0);
}

TEST(a_busy_entry_is_its_first_branch_if_nothing_is_lost_by_then)
{
	static const char *const CLOBBERING[] = {"takes_register", "takes_low_byte",
						 "empties_argument"};
	static const char *const OTHERS[] = {"keeps_all",   "aligns_stack",  "moves_stack",
					     "calls_first", "loop_at_start", "branch_is_exit"};
	cleanup(close_fixture) struct fixture fixture = open_fixture("x86_64");

	for (size_t i = 0; i < ARRAY_SIZE(CLOBBERING); i++) {
		check_busy(fixture.elf, CLOBBERING[i], true, ".entry");
		check_busy(fixture.elf, CLOBBERING[i], false, ".branch");
	}
	for (size_t i = 0; i < 2 * ARRAY_SIZE(OTHERS); i++)
		check_busy(fixture.elf, OTHERS[i / 2], i % 2, ".entry");
}

TEST(arm64_sites)
{
	cleanup(close_fixture) struct fixture fixture = open_fixture("aarch64");
	struct flow_point entry;

	check_marks(fixture.elf, "split");
	check_common(fixture.elf);
	flow_find_entry(fixture.elf, address_of(fixture.elf, "split", ""), true, &entry);
	assert_int_equal(entry.stack_used, 0x100 + 48);
	flow_find_entry(fixture.elf, address_of(fixture.elf, "clobbers", ""), false, &entry);
	assert_int_equal(entry.address, address_of(fixture.elf, "clobbers", ".without_arguments"));
	assert_int_equal(entry.stack_used, 16);
}

TEST(damaged_libraries_are_read_within_bounds)
{
	cleanup(close_fixture) struct fixture fixture = open_fixture("x86_64");
	uint64_t seed = 1, function = address_of(fixture.elf, "protected", "");
	cleanup_free char *image = NULL;
	size_t size, opened = 0;

	assert_int_equal(io_read_all(fixture.fd, SIZE_MAX, &image, &size), 0);
	for (int round = 0; round < 500; round++) {
		cleanup_fd int fd = io_open_scratch();
		cleanup(elf_file_close) struct elf_file *elf = NULL;
		struct flow_point entry, exits[FLOW_MAX_EXITS];

		assert_int_equal(io_write(fd, image, size), 0);
		for (int i = 0; i < 60; i++)
			io_write_at(fd, &(uint8_t){next_random(&seed, 256)}, 1,
				    next_random(&seed, size));
		if (elf_file_open(fd, &elf))
			continue;
		opened++;
		address_of(elf, "absent", "");
		elf_file_section(elf, ".rodata");
		for (int i = flow_find_busy(elf, function, true, &entry, exits); i-- > 0;)
			assert_true(elf_file_code(elf, exits[i].address).size > 0);
	}
	assert_true(opened > 100);
}

TEST(schemas_split_symbols)
{
	static const char DATA[] = "aten::add_.Tensor(Tensor(a!) self) -> Tensor(a!)\0"
				   "sum.dim_IntList(Tensor self) -> Tensor\0"
				   "quantized::add_out(Tensor a) -> Tensor\0"
				   "add.out(Tensor a) -> Tensor\0"
				   "aten::relu_(Tensor self) -> Tensor\0"
				   "aten::sspaddmm.out(Tensor self) -> Tensor\0) -> ";
	static const char *const CASES[][2] = {
		{"add__Tensor", "add_"}, {"sum_dim_IntList", "sum"}, {"add_out", "add"},
		{"relu_", "relu_"},	 {"addmm_out", "addmm"},     {"unknown_op", ""},
	};
	cleanup(schemas_free) struct schemas schemas = {0};

	schemas_collect(&schemas, (struct elf_bytes){(const uint8_t *)DATA, sizeof(DATA) - 1});
	for (size_t i = 0; i < ARRAY_SIZE(CASES); i++)
		assert_int_equal(
			schemas_find(&schemas, CASES[i][0], strlen(CASES[i][0])).name_length,
			strlen(CASES[i][1]));
	assert_false(schemas_find(&schemas, "add__Tensor", 11).returns_object);
	assert_true(schemas_find(&schemas, "sum_dim_IntList", 15).returns_object);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(x86_64_sites),
		cmocka_unit_test(a_busy_entry_is_its_first_branch_if_nothing_is_lost_by_then),
		cmocka_unit_test(arm64_sites),
		cmocka_unit_test(damaged_libraries_are_read_within_bounds),
		cmocka_unit_test(schemas_split_symbols),
	};

	directory = argc ? dirname(argv[0]) : ".";
	return cmocka_run_group_tests(tests, NULL, NULL);
}
