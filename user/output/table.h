/* The operator table, laid out as torch.profiler's key_averages().table(). */
#pragma once

#include "analysis/op_stats.h"

enum time_unit {
	UNIT_AUTO,
	UNIT_US,
	UNIT_MS,
	UNIT_S,
};

struct table_options {
	enum op_sort_key sort_by;
	long row_limit;	       /* -1 for all */
	size_t max_name_width; /* at least 4 */
	enum time_unit time_unit;
	bool top_level_only;
	const char *header; /* or NULL */
};

void table_write(FILE *out, const struct op_stats *stats, const struct table_options *options);

#define TIME_TEXT_SIZE 32

/* Three decimals and a unit, as in the table. */
const char *table_format_time(char text[TIME_TEXT_SIZE], double ns, enum time_unit unit);
