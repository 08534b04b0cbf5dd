#include <string.h>

#include "base/names.h"
#include "base/text.h"
#include "unit.h"

static const struct {
	const char *raw, *json, *printable;
} CASES[] = {
	{"plain", "\"plain\"", "plain"},
	{"a\"b\\c", "\"a\\\"b\\\\c\"", "a\"b\\c"},
	{"a\nb\033[2J\177", "\"a\\u000ab\\u001b[2J\\u007f\"", "a\\nb\\x1b[2J\\x7f"},
	{"\360\237\224\245", "\"\360\237\224\245\"", "\360\237\224\245"},
	{"\302\233", "\"\\u009b\"", "\\u009b"},				  /* C1's CSI */
	{"\377\300\200", "\"\\ufffd\\ufffd\\ufffd\"", "\\xff\\xc0\\x80"}, /* overlong */
	{"\355\240\200", "\"\\ufffd\\ufffd\\ufffd\"", "\\xed\\xa0\\x80"}, /* a surrogate */
	{"\360\237\224", "\"\\ufffd\\ufffd\\ufffd\"", "\\xf0\\x9f\\x94"}, /* cut short */
};

TEST(foreign_bytes_stay_text)
{
	for (size_t i = 0; i < ARRAY_SIZE(CASES); i++) {
		cleanup_free char *printable = text_printable(CASES[i].raw, strlen(CASES[i].raw)),
				  *json = NULL;
		size_t size;
		FILE *out = open_memstream(&json, &size);

		text_write_json(out, CASES[i].raw, strlen(CASES[i].raw));
		fclose(out);
		assert_string_equal(json, CASES[i].json);
		assert_string_equal(printable, CASES[i].printable);
	}
}

TEST(characters_are_not_bytes)
{
	assert_int_equal(text_characters("a\303\251b"), 3);
	assert_int_equal(text_prefix_bytes("a\303\251b", 2), 3);
	assert_int_equal(text_prefix_bytes("ab", 5), 2);
}

TEST(names_keep_their_numbers_as_the_set_grows)
{
	cleanup(names_free) struct names names = {0};

	assert_int_equal(names_find(&names, "", 0), NAME_NONE);
	for (int pass = 0; pass < 2; pass++) {
		for (uint32_t i = 0; i < 5000; i++)
			assert_int_equal(names_add(&names, (const char *)&i, sizeof(i)), i);
	}
	assert_int_equal(names_find(&names, "absent", 6), NAME_NONE);
}

TEST(percentiles_interpolate)
{
	const uint64_t values[] = {40, 10, 30, 20};

	assert_int_equal(percentile(values, 4, 0), 10);
	assert_int_equal(percentile(values, 4, 50), 25);
	assert_int_equal(percentile(values, 4, 100), 40);
	assert_int_equal(percentile(values, 0, 50), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(foreign_bytes_stay_text),
		cmocka_unit_test(characters_are_not_bytes),
		cmocka_unit_test(names_keep_their_numbers_as_the_set_grows),
		cmocka_unit_test(percentiles_interpolate),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
