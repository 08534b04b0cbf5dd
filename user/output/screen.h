/* The lines above the operator table: the steps, and how far the recording can be trusted. */
#pragma once

#include "analysis/summary.h"

void screen_write_summary(FILE *out, const struct timeline *timeline,
			  const struct summary *summary);
