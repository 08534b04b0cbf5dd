/* The rules themselves: each turns one thread's markers into boundaries. steps.c picks one. */
#pragma once

#include "capture/steps.h"

/* Worst first. */
enum step_rule_kind {
	RULE_NONE,
	RULE_LOADER,
	RULE_BACKWARD,
	RULE_UPDATE,
	RULE_BATCH,
	RULE_LABEL,
};

#define RULE_RECENT_GAPS 16

/* A zeroed one is RULE_NONE. */
struct step_rule {
	enum step_rule_kind kind;
	uint32_t tid;
	const struct steps_listener *listener;
	uint64_t boundaries;

	/* Rules that begin a step at a fetch. */
	bool worked;		     /* since the last fetch */
	VEC(struct moment) wrappers; /* labels that began since then and are still open */
	uint64_t fetch_end_ns, seed_ns;
	uint64_t gaps_ns[RULE_RECENT_GAPS];
	size_t gap_count;

	/* Rules that end a step with an update or a backward pass. */
	struct moment pending; /* where it ends unless more belongs to it; time 0 for nowhere */
	bool own_backward, any_backward;
};

void step_rule_init(struct step_rule *rule, enum step_rule_kind kind, uint32_t tid,
		    const struct steps_listener *listener);
void step_rule_deinit(struct step_rule *rule);

void step_rule_feed(struct step_rule *rule, const struct marker_event *event);
void step_rule_flush(struct step_rule *rule);

static inline bool step_rule_is_outermost(const struct marker_event *event)
{
	return !(event->inside & (MARKER_BATCH | MARKER_UPDATE | MARKER_BACKWARD));
}
