/* One timeline, read once, into its files, its tables and its report. Needs no privilege. */
#pragma once

#include "output/html.h"
#include "output/render_file.h"
#include "output/table.h"

enum format {
	FORMAT_CHROME,
	FORMAT_FOLDED,
	FORMAT_PPROF,
	FORMAT_FLAMEGRAPH,
	FORMAT_PERFETTO,
	FORMAT_HTML,
	FORMAT_XSPACE,
	FORMAT_COUNT,
};

static inline bool format_is_from_chrome(enum format format)
{
	return format == FORMAT_PERFETTO || format == FORMAT_XSPACE;
}

struct render_options {
	struct render_file files[FORMAT_COUNT];
	const char *host_name;
	bool gzip;	     /* the Chrome trace */
	bool quiet;	     /* no text */
	bool wants_pictures; /* even with no HTML file */
	struct table_options table;
};

/* A zeroed one is empty. */
struct rendered {
	struct report report;
	char *tables;
	struct pictures pictures;
	unsigned failed_formats; /* a bit for each whose file could not be written */
};

void rendered_free(struct rendered *rendered);

/*
 * Fails only if the timeline cannot be read: a file that fails leaves the rest whole. Warnings and
 * failures go to the log. A saved trace gives neither Chrome's format nor those made from it this
 * way, as its timeline lacks some of what the file has.
 */
int render_timeline(struct timeline *timeline, const struct render_options *options,
		    const char *title, struct rendered *ret);

/* Runs the writer of one format. A file that fails is emptied, to leave its room to the others. */
void render_format(struct rendered *rendered, const struct render_options *options,
		   enum format format, int (*write)(FILE *out, void *context), void *context);
