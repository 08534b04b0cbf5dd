/* The rules themselves: each turns one thread's markers into boundaries. steps.c picks one. */
#pragma once

#include "base/map.h"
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

/* What all rules of one trainer share. */
struct rule_context {
	struct steps_listener listener;
	unsigned phases;
	struct map site_phases; /* learned, by site id */
	struct map site_marks;	/* likewise; see fetch_rule.c */
	bool misjudged;		/* steps have been told wrongly, as what was just learned shows */
	bool labels_overlap;
};

struct site_visits {
	uint32_t id, count;
};

/* One loader, as it is read at one site. */
struct fetcher {
	uint32_t site, iterator;
	int votes;	 /* above 0 if work mostly comes before its fetches */
	bool is_in_step; /* it has fetched for the present one */
};

/* Of the rules that begin a step at a fetch. */
struct fetches {
	struct loop_site site; /* these three are of the latest */
	enum fetch_outcome outcome;
	bool began_pass;

	bool worked;		     /* backward or an optimizer has, since then */
	VEC(struct moment) wrappers; /* labels that began since then and are still open */
	uint64_t end_ns, seed_ns;
	uint64_t gaps_ns[RULE_RECENT_GAPS];
	size_t gap_count;
	uint64_t forward_ns;	      /* from a fetch to its backward pass, the last time */
	VEC(struct fetcher) fetchers; /* the latest */

	VEC(struct site_visits) visits; /* since the last work */
	bool visits_are_whole;		/* none came before we did, or without its stack */
	unsigned ran_out;		/* a bit for each phase whose loader has */
	uint32_t unclaimed_end;		/* a site whose loader ran out before its phase showed */
	uint32_t passes[PHASE_COUNT];	/* the latest that each has shown */
	bool step_begins_pass;
	struct step_role role;
};

/* A zeroed one is RULE_NONE. */
struct step_rule {
	enum step_rule_kind kind;
	uint32_t tid;
	struct rule_context *context;
	uint64_t boundaries;
	struct fetches fetches;

	/* Rules that end a step with an update or a backward pass. */
	struct moment pending; /* where it ends unless more belongs to it; time 0 for nowhere */
	bool own_backward, any_backward;
};

void step_rule_init(struct step_rule *rule, enum step_rule_kind kind, uint32_t tid,
		    struct rule_context *context);
void step_rule_deinit(struct step_rule *rule);

void step_rule_feed(struct step_rule *rule, const struct marker_event *event);
void step_rule_flush(struct step_rule *rule);

/* In fetch_rule.c. */
void fetch_rule_feed(struct step_rule *rule, const struct marker_event *event);

/* Of a step under a rule that knows no phases, but has seen a backward pass or an update. */
static inline struct step_role step_rule_training_role(const struct rule_context *context)
{
	return (struct step_role){.is_aside = context->phases &&
					      !(context->phases & PHASE_BIT(PHASE_TRAIN))};
}

static inline void step_rule_tell(struct step_rule *rule, struct moment at, struct step_role role)
{
	rule->boundaries++;
	role.tid = rule->tid;
	rule->context->listener.boundary(rule->context->listener.context, at, role);
}

static inline bool step_rule_is_outermost(const struct marker_event *event)
{
	return !(event->inside & (MARKER_BATCH | MARKER_UPDATE | MARKER_BACKWARD));
}
