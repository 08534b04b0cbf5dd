/* A recording in every format that is wanted, some of which are made from Chrome's. */
#pragma once

#include "output/render.h"

#define RENDER_SCRATCH_FILES 4

/* Fails as render_timeline() does. The caller frees *text, which is what the screen shows. */
int render_recording(const struct recording *recording, const struct render_options *wanted,
		     const int scratch[RENDER_SCRATCH_FILES], struct rendered *ret, char **text);

/* Returns as trace_file_read() does. The scratch files must be empty. */
int render_from_chrome(enum format format, int trace, const char *path, FILE *out,
		       const int scratch[2]);
