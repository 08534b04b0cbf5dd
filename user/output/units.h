/* Quantities as torch.profiler's table spells them. */
#pragma once

#include <stdint.h>

#define UNIT_TEXT_SIZE 32

enum time_unit {
	UNIT_AUTO,
	UNIT_US,
	UNIT_MS,
	UNIT_S,
};

static inline double units_ms(uint64_t ns)
{
	return (double)ns / 1e6;
}

/* Each returns `text`. */
const char *units_time(char text[UNIT_TEXT_SIZE], double ns, enum time_unit unit);
const char *units_bytes(char text[UNIT_TEXT_SIZE], int64_t bytes);
const char *units_share(char text[UNIT_TEXT_SIZE], uint64_t part, uint64_t whole);

/* "", "K", "M" and so on, whichever leaves the value at 1 or more; *scale is what it stands for. */
const char *units_prefix(double value, double *scale);
