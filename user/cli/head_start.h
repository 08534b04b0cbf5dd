/*
 * Gets a large trace's pages into the page cache while its window records. Finding fresh pages is
 * over half of writing a trace where a virtual machine's host has taken them back. A child reads
 * the holes of the file to be, which touches no disk, and only on a CPU that would be idle.
 */
#pragma once

#include "base/child.h"
#include "capture/capture.h"
#include "cli/destination.h"

/* A zeroed one has not begun. */
struct head_start {
	bool was_tried, has_file;
	struct outfile file;
	struct child child;
};

/* Runs while the backlog is worth it. Doing without is no error. */
void head_start_poll(struct head_start *head_start, const struct destination *destination,
		     struct backlog backlog);

/* Returns false if there is no file. It is far too long, so its writer must cut it. */
bool head_start_take(struct head_start *head_start, struct outfile *ret);

void head_start_deinit(struct head_start *head_start);
