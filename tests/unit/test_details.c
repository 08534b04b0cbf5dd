#include <elf.h>

#include "analysis/flops.h"
#include "target/arguments.h"
#include "target/python_lines.h"
#include "timeline/inputs.h"
#include "unit.h"

#define STACK REGISTER_WORDS

/* Tensor, Tensor, Tensor, OptionalArrayRef, three ArrayRefs, bool, ArrayRef, SymInt, array<bool, 3>
 */
#define CONVOLUTION_BACKWARD                                                                       \
	"_ZN2at4_ops20convolution_backward4callERKNS_6TensorES4_S4_N3c1016OptionalArrayRefINS5_6"  \
	"SymIntEEENS5_8ArrayRefIS7_EESA_SA_bSA_S7_St5arrayIbLm3EE"

/* Tensor, double, optional<double>, long */
#define WITH_DOUBLES "_Z1fRKN2at6TensorEdSt8optionalIdEl"

static void check_words(struct call_plan plan, const uint8_t *words, size_t count)
{
	assert_true(plan.known);
	assert_int_equal(plan.count, count);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(plan.arguments[i].word, words[i]);
}

TEST(arguments_on_x86_64)
{
	const struct calling_convention convention = {EM_X86_64, true};
	struct call_plan plan = arguments_plan(WITH_DOUBLES, false, convention);

	check_words(arguments_plan(CONVOLUTION_BACKWARD, true, convention),
		    (uint8_t[]){1, 2, 3, STACK, 4, STACK + 3, STACK + 5, STACK + 7, STACK + 8,
				STACK + 10, STACK + 11},
		    11);
	check_words(plan, (uint8_t[]){0, 0, 1, 2}, 4);
	assert_int_equal(plan.arguments[2].kind, ARGUMENT_UNSEEN_DOUBLE);
	check_words(arguments_plan("_Z1fN3c108optionalIdEEl", false, convention), (uint8_t[]){0, 2},
		    2);
	assert_false(arguments_plan("_Z1f7Unheard", false, convention).known);
	assert_false(arguments_plan("no symbol", false, convention).known);
}

TEST(arguments_on_arm64)
{
	const struct calling_convention convention = {EM_AARCH64, true};
	struct call_plan plan = arguments_plan(WITH_DOUBLES, false, convention);

	check_words(
		arguments_plan(CONVOLUTION_BACKWARD, true, convention),
		(uint8_t[]){0, 1, 2, 3, 4, 6, STACK, STACK + 2, STACK + 3, STACK + 5, STACK + 6},
		11);
	check_words(plan, (uint8_t[]){0, 0, 1, 3}, 4);
	assert_int_equal(plan.arguments[2].kind, ARGUMENT_DOUBLE);
}

static uint64_t header(uint64_t type, uint64_t detail, uint64_t count, uint64_t words)
{
	return type | detail << 16 | count << 32 | words << 48;
}

TEST(sizes_that_do_not_add_up_are_not_shown)
{
	uint64_t words[] = {header(INPUT_TENSOR, 6, 2, 5), 6,  2, 3, 3, 1,
			    header(INPUT_TENSOR, 6, 1, 3), 12, 0, 1};
	cleanup_free char *dims =
		inputs_describe(&(struct name){(char *)words, sizeof(words)}, ASPECT_DIMS);

	assert_string_equal(dims, "[[2, 3], []]");
}

TEST(any_words_are_read_within_bounds)
{
	static const char *const NAMES[] = {"aten::mm", "aten::convolution",
					    "aten::convolution_backward",
					    "aten::_scaled_dot_product_flash_attention_backward"};
	uint64_t seed = 3;

	for (int round = 0; round < 20000; round++) {
		size_t count = next_random(&seed, 40);
		cleanup_free uint64_t *words = xcalloc(count, sizeof(*words));
		struct name inputs = {(char *)words, count * sizeof(*words)};

		for (size_t i = 0; i < count; i++)
			words[i] = next_random(&seed, 3)
					   ? next_random(&seed, 3)
					   : header(next_random(&seed, 14), next_random(&seed, 40),
						    next_random(&seed, 4), next_random(&seed, 8));
		flops_of(NAMES[round % ARRAY_SIZE(NAMES)], &inputs);

		cleanup_free char *text = inputs_describe(&inputs, round / 4 % 4);

		assert_true(starts_with(text, "[") && ends_with(text, "]"));
	}
}

/* In each encoding: a statement on the next line, and one 200 lines further down. */
TEST(line_tables)
{
	static const uint8_t BY_STARTS[] = {0, 1, 4, 127, 0, 73},
			     BY_RANGES[] = {4, 1, 0, 127, 8, 73};
	static const uint8_t LOCATIONS[] = {0x80, 0, 0xd9, 8, 9, 0xf1, 0x50, 6, 0, 9, 10};

	assert_int_equal(python_lines_advance(9, (struct elf_bytes){BY_STARTS, 6}, 2), 1);
	assert_int_equal(python_lines_advance(9, (struct elf_bytes){BY_STARTS, 6}, 4), 201);
	assert_int_equal(python_lines_advance(10, (struct elf_bytes){BY_RANGES, 6}, 2), 1);
	assert_int_equal(python_lines_advance(10, (struct elf_bytes){BY_RANGES, 6}, 4), 201);
	assert_int_equal(python_lines_advance(11, (struct elf_bytes){LOCATIONS, 11}, 4), 1);
	assert_int_equal(python_lines_advance(11, (struct elf_bytes){LOCATIONS, 11}, 6), 201);
}

TEST(the_map_agrees_with_an_array)
{
	cleanup(map_free) struct map map = {0};
	uint64_t expected[300] = {0}, seed = 5;

	for (uint64_t round = 1; round < 100000; round++) {
		uint64_t key = 1 + next_random(&seed, ARRAY_SIZE(expected) - 1), value = 0;

		if (next_random(&seed, 2)) {
			*map_at(&map, key << 6) = expected[key] = round;
			continue;
		}
		assert_int_equal(map_take(&map, key << 6, &value), expected[key] != 0);
		assert_int_equal(value, expected[key]);
		expected[key] = 0;
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(arguments_on_x86_64),
		cmocka_unit_test(arguments_on_arm64),
		cmocka_unit_test(sizes_that_do_not_add_up_are_not_shown),
		cmocka_unit_test(any_words_are_read_within_bounds),
		cmocka_unit_test(line_tables),
		cmocka_unit_test(the_map_agrees_with_an_array),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
