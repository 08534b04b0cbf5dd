/* What comparing ranks needs of a report, as bytes that one child of profbpf passes to another. */
#pragma once

#include "analysis/report.h"

void report_pack(FILE *out, const struct report *report);

/* Returns false if the bytes are no report. It needs a deinit either way. */
bool report_unpack(FILE *in, struct report *ret);
