/* A file that a command writes, and the messages if that goes wrong. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

struct render_file {
	const char *path; /* NULL if this format is not wanted */
	int fd;
	bool is_json;	   /* a trace that is meant for viewers */
	bool is_oversized; /* it has been given a length, and must be cut to what is written */
};

/* Runs a writer on the file, and reports a failure of the file's. The writer reports its own. */
int render_into(const struct render_file *file, bool gzip, int (*write)(FILE *out, void *context),
		void *context);
