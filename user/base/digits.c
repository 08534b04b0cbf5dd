#include "base/digits.h"

#define TEN(p) p "0" p "1" p "2" p "3" p "4" p "5" p "6" p "7" p "8" p "9"
#define FIFTY(p, a, b, c, d, e) TEN(p #a) TEN(p #b) TEN(p #c) TEN(p #d) TEN(p #e)
#define HUNDRED(a) FIFTY(#a, 0, 1, 2, 3, 4) FIFTY(#a, 5, 6, 7, 8, 9)
#define HALF(a, b, c, d, e) HUNDRED(a) HUNDRED(b) HUNDRED(c) HUNDRED(d) HUNDRED(e)

const char DIGITS_GROUPS[] = HALF(0, 1, 2, 3, 4) HALF(5, 6, 7, 8, 9);

char *digits_put_long(char *to, uint64_t number)
{
	uint64_t groups[6];
	size_t count = 0;

	for (; number >= 1000; number /= 1000)
		groups[count++] = number % 1000;
	to = digits_put_leading(to, number);
	while (count)
		to = digits_put_group(to, groups[--count]);
	return to;
}
