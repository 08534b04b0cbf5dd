/*
 * A stream onto a file, compressed or not. It goes through the page cache. O_DIRECT, or writing
 * back early so as to use pages again, is up to a quarter quicker. But a virtual disk then works
 * while formatting does, and a host that rations CPU time pauses the whole machine for that: 25 ms
 * in every 100, trainers included.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct sink {
	FILE *stream;
	int fd, error;
	uint64_t written; /* before any compression */
	struct gzFile_s *compressed;
	char buffer[64 << 10];
};

/* The descriptor stays the caller's. The sink must not move while it is open. */
int sink_open(struct sink *sink, int fd, bool gzip);

/* Returns the first error of any write. */
int sink_close(struct sink *sink);
