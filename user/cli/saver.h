/* Names a recording's files, has a child render them, and then shows the files and the text. */
#pragma once

#include <limits.h>

#include "base/child.h"
#include "base/outdir.h"
#include "cli/options.h"

/* What all of a run's savers share. */
struct destination {
	const struct options *options;
	struct outdir dir;
	const char *fixed_name; /* of --json-trace-path */
	char host[HOST_NAME_MAX + 1];
};

/* Fails now for what would fail after the recording. Reports why. */
int destination_open(struct destination *destination, const struct options *options,
		     const struct user *owner);
void destination_close(struct destination *destination);

/* Saves one recording at a time. A zeroed one is idle. */
struct saver {
	const struct destination *destination;
	struct child child;
	struct saved_file {
		struct outfile file;
		char *name, *path; /* NULL if this format is not wanted */
	} files[FORMAT_COUNT];
};

int saver_start(struct saver *saver, const struct destination *destination,
		const struct recording *recording);

/* -EAGAIN while it works. Otherwise it is idle again, and a failure has been reported. */
int saver_poll(struct saver *saver);
