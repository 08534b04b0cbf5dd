#include "base/digits.h"

/* clang-format off */
#define TEN(p) p "0" p "1" p "2" p "3" p "4" p "5" p "6" p "7" p "8" p "9"
#define HUNDRED(p) TEN(p "0") TEN(p "1") TEN(p "2") TEN(p "3") TEN(p "4") \
		   TEN(p "5") TEN(p "6") TEN(p "7") TEN(p "8") TEN(p "9")

const char DIGITS_GROUPS[] = HUNDRED("0") HUNDRED("1") HUNDRED("2") HUNDRED("3") HUNDRED("4")
			     HUNDRED("5") HUNDRED("6") HUNDRED("7") HUNDRED("8") HUNDRED("9");
/* clang-format on */

char *digits_put_long(char *to, uint64_t number)
{
	uint64_t groups[6];
	size_t count = 0;

	/* Every id in a large trace. */
	if (number >= 1000000 && number < 1000000000) {
		uint32_t small = (uint32_t)number;

		to = digits_put_leading(to, small / 1000000);
		return digits_put_group(digits_put_group(to, small / 1000 % 1000), small % 1000);
	}
	for (; number >= 1000; number /= 1000)
		groups[count++] = number % 1000;
	to = digits_put_leading(to, number);
	while (count)
		to = digits_put_group(to, groups[--count]);
	return to;
}
