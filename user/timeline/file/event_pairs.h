/* Chrome's format may give a span as a "B" event and an "E" event. Readers get one "X" event. */
#pragma once

#include "timeline/file/trace_file.h"

/* As trace_file_read(). `*unpaired` counts the halves that were left out for lack of the other. */
int trace_file_read_paired(int fd, const char *path, const struct trace_visitor *visitor,
			   uint64_t *unpaired);

#define UNPAIRED_WARNING                                                                           \
	"events are left out, as each begins or ends a span that lacks its other end"
