/* One recording, read once, into its files and its text. Needs no privilege. */
#pragma once

#include "capture/recording.h"
#include "output/table.h"

enum format {
	FORMAT_CHROME,
	FORMAT_FOLDED,
	FORMAT_PPROF,
	FORMAT_FLAMEGRAPH,
	FORMAT_COUNT,
};

struct render_file {
	const char *path; /* NULL if this format is not wanted */
	int fd;
};

struct render_options {
	struct render_file files[FORMAT_COUNT];
	const char *host_name;
	bool gzip;  /* the Chrome trace */
	bool quiet; /* no text */
	struct table_options table;
};

/* Warnings and failures go to the log. */
int render_recording(const struct recording *recording, const struct render_options *options,
		     int scratch, FILE *text);
