/* Decimal numbers, for where printf is too slow. Each returns the end, and adds no NUL. */
#pragma once

#include <stdint.h>
#include <string.h>

/* The most that any of these writes to. Each may spoil a few bytes past its end. */
#define DIGITS_ROOM 24

/* "000", "001" and so on to "999", with nothing between them. */
extern const char DIGITS_GROUPS[3 * 1000 + 1];

/* Three digits, of a number below 1000. */
static inline char *digits_put_group(char *to, uint64_t number)
{
	memcpy(to, DIGITS_GROUPS + 3 * number, 4); /* one move, where three bytes take two */
	return to + 3;
}

/* The same without leading zeros. */
static inline char *digits_put_leading(char *to, uint64_t number)
{
	size_t zeros = (size_t)(number < 100) + (number < 10);

	memcpy(to, DIGITS_GROUPS + 3 * number + zeros, 4);
	return to + 3 - zeros;
}

char *digits_put_long(char *to, uint64_t number);

static inline char *digits_put(char *to, uint64_t number)
{
	if (number < 1000)
		return digits_put_leading(to, number);
	if (number >= 1000000)
		return digits_put_long(to, number);
	return digits_put_group(digits_put_leading(to, number / 1000), number % 1000);
}

/* A point and three digits, or nothing for 0. */
static inline char *digits_put_fraction(char *to, uint64_t thousandths)
{
	*to = '.';
	return thousandths ? digits_put_group(to + 1, thousandths) : to;
}
