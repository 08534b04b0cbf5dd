/* Only all ranks' recordings together show which one the others wait for. */
#pragma once

#include "cli/targets.h"

/* Prints that for the latest recordings of one cohort's ranks, whatever became of their files. */
void comparison_print(const struct targets *targets, const struct cohort *cohort);
