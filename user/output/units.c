#include "output/units.h"

#include <math.h>

#include "base/util.h"

const char *units_time(char text[UNIT_TEXT_SIZE], double ns, enum time_unit unit)
{
	static const struct {
		double ns;
		const char *name;
	} UNITS[] = {[UNIT_US] = {1e3, "us"}, [UNIT_MS] = {1e6, "ms"}, [UNIT_S] = {1e9, "s"}};

	if (unit == UNIT_AUTO)
		unit = ns >= 1e9 ? UNIT_S : ns >= 1e6 ? UNIT_MS : UNIT_US;
	snprintf(text, UNIT_TEXT_SIZE, "%.3f%s", ns / UNITS[unit].ns, UNITS[unit].name);
	return text;
}

const char *units_bytes(char text[UNIT_TEXT_SIZE], int64_t bytes)
{
	static const char *const NAMES[] = {"B", "KB", "MB", "GB"};
	double value = (double)bytes;
	size_t unit = 0;

	for (; fabs(value) >= 1024 && unit + 1 < ARRAY_SIZE(NAMES); unit++)
		value /= 1024;
	snprintf(text, UNIT_TEXT_SIZE, "%.*f %s", unit ? 2 : 0, value, NAMES[unit]);
	return text;
}

const char *units_share(char text[UNIT_TEXT_SIZE], uint64_t part, uint64_t whole)
{
	snprintf(text, UNIT_TEXT_SIZE, "%.2f%%", whole ? 100.0 * (double)part / (double)whole : 0);
	return text;
}

const char *units_prefix(double value, double *scale)
{
	static const char *const PREFIXES[] = {"", "K", "M", "G", "T", "P"};
	size_t prefix = 0;

	for (*scale = 1; value >= 1000 * *scale && prefix + 1 < ARRAY_SIZE(PREFIXES); prefix++)
		*scale *= 1000;
	return PREFIXES[prefix];
}
