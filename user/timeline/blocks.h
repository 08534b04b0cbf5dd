/* The memory that was allocated within the window: how much is live, and whose it was at the peak.
 */
#pragma once

#include "base/map.h"
#include "capture/recording.h"
#include "timeline/span.h"

struct holder {
	uint32_t name; /* of the top-level operator that allocated it, or NAME_NONE */
	uint64_t bytes, bytes_at_peak;
};

/* Starts zeroed. */
struct blocks {
	struct map live; /* by address: the size and the holder */
	struct map holder_index;
	VEC(struct holder) holders;
	uint64_t bytes, peak_bytes, peak_ns;
};

void blocks_deinit(struct blocks *blocks);

/* Returns false for the freeing of a block from before the window, whose size is unknown. */
bool blocks_follow(struct blocks *blocks, const struct spool_memory *record, uint32_t holder,
		   struct span_memory *ret);
