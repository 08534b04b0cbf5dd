/* A stream onto a file, compressed or not. */
#pragma once

#include <stdio.h>

#include "output/direct.h"

enum sink_kind {
	SINK_PLAIN,
	SINK_GZIP,
	SINK_DIRECT, /* for a file of our own that may be large */
};

struct sink {
	FILE *stream;
	int fd, error;
	uint64_t written; /* before any compression */
	enum sink_kind kind;
	struct gzFile_s *compressed;
	struct direct direct;
	char buffer[512 << 10];
};

/* The descriptor stays the caller's. The sink must not move while it is open. */
int sink_open(struct sink *sink, int fd, enum sink_kind kind);

/* Returns the first error of any write. */
int sink_close(struct sink *sink);
