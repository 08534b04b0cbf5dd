/* Names autograd's nodes, and joins each to the operator and the module that made it. */
#pragma once

#include "base/map.h"
#include "capture/recording.h"
#include "timeline/span.h"

enum flow_state {
	FLOW_BEGUN,
	FLOW_WHOLE, /* its node ran in the window */
	FLOW_REPLACED,
};

struct node_origin {
	uint64_t sequence;
	uint32_t flow, module, thread;
};

/* Starts zeroed, but for the first two. */
struct nodes {
	const struct recording *recording;
	struct names *names;

	struct map by_address; /* an index into `origins`; addresses are soon reused, which bounds
				  it */
	VEC(struct node_origin) origins;
	struct map class_names, thread_numbers;
	VEC(enum flow_state) flows; /* by id, less one */
};

void nodes_deinit(struct nodes *nodes);

/* `maker` is the innermost operator that is open, or NULL. */
void nodes_made(struct nodes *nodes, const struct spool_node *node, struct span *maker,
		uint32_t module);

/* Fills in the span of the frame that evaluates it. */
void nodes_evaluated(struct nodes *nodes, const struct spool_node *node, struct span *span);

static inline bool nodes_flow_is_whole(const struct nodes *nodes, uint32_t flow)
{
	return flow && nodes->flows.items[flow - 1] == FLOW_WHOLE;
}
