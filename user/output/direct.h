/*
 * Writes a large file past the page cache, one block while the next is being made. Filling the
 * cache can take several times as long as formatting a trace, and pushes out the trainers' data.
 * Both ways are timed, and blocks go to the cache wherever waiting for the disk has cost more.
 */
#pragma once

#include <aio.h>
#include <stdbool.h>
#include <stdint.h>

#define DIRECT_BLOCK_BYTES (UINT64_C(1) << 20)
#define DIRECT_FROM_BYTES (4 * DIRECT_BLOCK_BYTES)

struct direct_cost {
	uint64_t bytes, ns;
};

/* Starts zeroed, but for `fd`, which nothing else may use until direct_finish(). */
struct direct {
	int fd;
	uint64_t offset; /* of all that has been handed to the kernel */
	char *blocks;	 /* two; NULL for a small file, or one that cannot be written so */
	size_t filled;
	struct aiocb writing;
	bool is_writing, was_refused;
	struct direct_cost cached, uncached;
};

int direct_write(struct direct *file, const char *data, size_t size);

/* Needed after a failure too. */
int direct_finish(struct direct *file);
