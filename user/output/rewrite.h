/* Chrome traces written again, event by event: one as it is, or several ranks as one. */
#pragma once

#include "analysis/ranks.h"

/* As one object, whole even if it was cut. Returns as trace_file_read() does. */
int rewrite_trace(int trace, const char *path, FILE *out);

struct merged_rank {
	const char *path;
	long rank;
	uint64_t base_ns; /* of its own times */
	struct rank_offset offset;
	const struct summary *summary;
};

/* Each rank's processes get new ids, and its times move to the first one's clock. Reports a
 * failure. */
int rewrite_ranks(const struct merged_rank *ranks, size_t count, FILE *out);
