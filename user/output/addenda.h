/* What follows the operator table, for the options that add something. */
#pragma once

#include "analysis/module_stats.h"
#include "output/table.h"

void addenda_write_flops(FILE *out, const struct op_stats *stats);
void addenda_write_peak(FILE *out, const struct timeline *timeline);
void addenda_write_modules(FILE *out, const struct module_stats *stats,
			   const struct table_options *options);
