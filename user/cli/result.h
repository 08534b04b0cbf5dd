/* The one file that a command on saved traces writes. */
#pragma once

#include "cli/options.h"

/*
 * Has `write` fill the file of -o, which appears only if that succeeds, or else stdout. Returns the
 * exit status.
 */
int result_write(const struct options *options,
		 int (*write)(const struct render_file *file, void *context), void *context);
