/* Names a recording's files, has a child render them, and then shows the files and the text. */
#pragma once

#include "cli/courier.h"
#include "cli/head_start.h"

/* Saves one recording at a time. Starts zeroed, but for the first three. */
struct saver {
	const struct destination *destination;
	const struct job *job;
	struct courier *courier;

	char *report; /* the latest, packed; it is untrusted */
	size_t report_size;
	struct head_start head_start;
	struct child child;
	struct saved_file {
		struct outfile file;
		char *name, *path; /* NULL if this format is not wanted */
		bool is_oversized;
	} files[FORMAT_COUNT];
	int error; /* in creating one of those */
};

void saver_deinit(struct saver *saver);

/* Tells it what is coming. */
void saver_expect(struct saver *saver, struct backlog backlog);

int saver_start(struct saver *saver, const struct recording *recording);

/* -EAGAIN while it works. Otherwise it is idle again, and a failure has been reported. */
int saver_poll(struct saver *saver);
