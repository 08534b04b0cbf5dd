/* Saved traces, read into their reports. */
#pragma once

#include "output/render.h"

/* A zeroed one is empty. */
struct traces {
	const char *output; /* a file that will be replaced, and so must not be one of them */
	VEC(struct report) reports; /* by rank */
	messages paths;		    /* of each */
	struct rendered first;	    /* its tables and pictures */
	bool has_dropped_peer;	    /* in the directory that is being read */
};

void traces_deinit(struct traces *traces);

/* Of a job's ranks that were not recorded at the same time. */
void traces_warn_if_apart(const struct traces *traces);

bool traces_is_directory(const char *path);

/* Adds a file, or from a directory the latest trace of each rank. Reports a failure, and warnings.
 */
int traces_add(struct traces *traces, const char *path, const struct render_options *options,
	       bool with_flops);
