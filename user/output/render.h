/* One recording, read once, into its trace file and its text. Needs no privilege. */
#pragma once

#include "capture/recording.h"
#include "output/table.h"

struct render_options {
	const char *trace_name, *host_name;
	bool gzip;
	bool quiet; /* no text */
	struct table_options table;
};

/* Warnings and failures go to the log. */
int render_recording(const struct recording *recording, const struct render_options *options,
		     int scratch, int trace, FILE *text);
