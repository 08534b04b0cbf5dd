#include "capture/step_rules.h"

#include "base/clock.h"

/* Restarting a DataLoader, or fetching from a second one, leaves a shorter gap than this. */
#define LONGEST_IDLE_GAP_NS (5 * NS_PER_MS)

void step_rule_init(struct step_rule *rule, enum step_rule_kind kind, uint32_t tid,
		    const struct steps_listener *listener)
{
	*rule = (struct step_rule){.kind = kind, .tid = tid, .listener = listener, .worked = true};
}

void step_rule_deinit(struct step_rule *rule)
{
	vec_free(&rule->wrappers);
}

static void tell(struct step_rule *rule, struct moment at)
{
	rule->boundaries++;
	rule->listener->boundary(rule->listener->context, at);
}

/*
 * Without backward or an optimizer, only time shows whether the last fetch gave a batch. One that
 * found its loader exhausted is followed at once by a new pass's seed, or by the next fetch.
 */
static bool gap_held_work(struct step_rule *rule, uint64_t fetch_ns)
{
	if (!rule->fetch_end_ns)
		return true;

	uint64_t gap = (rule->seed_ns ? rule->seed_ns : fetch_ns) - rule->fetch_end_ns;

	rule->gaps_ns[rule->gap_count++ % RULE_RECENT_GAPS] = gap;

	uint64_t usual = percentile(rule->gaps_ns, min_u64(rule->gap_count, RULE_RECENT_GAPS), 75);

	return gap >= min_u64(usual / (rule->seed_ns ? 2 : 4), LONGEST_IDLE_GAP_NS);
}

static void track_wrapper(struct step_rule *rule, const struct marker_event *event)
{
	if (!event->is_end) {
		vec_push(&rule->wrappers, event->at);
		return;
	}
	for (size_t i = rule->wrappers.count; i-- > 0;) {
		if (rule->wrappers.items[i].time_ns == event->begin_ns)
			vec_remove(&rule->wrappers, i);
	}
}

/* A label that wraps the fetch, as in `with record_function("load")`, begins the step with it. */
static void feed_fetch_rule(struct step_rule *rule, const struct marker_event *event)
{
	if (event->kind == MARKER_OTHER) {
		track_wrapper(rule, event);
	} else if (event->kind == MARKER_SEED) {
		if (!rule->seed_ns && step_rule_is_outermost(event))
			rule->seed_ns = event->at.time_ns;
	} else if (event->kind != MARKER_BATCH) {
		rule->worked |= !(event->inside & MARKER_BATCH);
		rule->wrappers.count = 0;
	} else if (step_rule_is_outermost(event) && event->is_end) {
		rule->fetch_end_ns = event->at.time_ns;
		rule->seed_ns = 0;
		rule->wrappers.count = 0;
	} else if (step_rule_is_outermost(event)) {
		if (rule->kind == RULE_LOADER && gap_held_work(rule, event->at.time_ns))
			rule->worked = true;
		if (rule->worked)
			tell(rule, rule->wrappers.count ? rule->wrappers.items[0] : event->at);
		rule->worked = false;
	}
}

void step_rule_flush(struct step_rule *rule)
{
	struct moment pending = rule->pending;

	rule->pending.time_ns = 0;
	if (pending.time_ns)
		tell(rule, pending);
}

/*
 * A second optimizer, or the end of a label around the first, may still belong to the step. The
 * next backward pass shows that nothing more does.
 */
static void feed_ending_rule(struct step_rule *rule, const struct marker_event *event)
{
	enum marker_kind ending = rule->kind == RULE_UPDATE ? MARKER_UPDATE : MARKER_BACKWARD;
	bool own = event->tid == rule->tid, nested = event->inside & event->kind;

	if (event->kind == MARKER_BACKWARD && (own || !rule->own_backward)) {
		rule->any_backward = true;
		rule->own_backward |= own;
		if (!event->is_end && !nested)
			step_rule_flush(rule);
	}
	if (!own)
		return;
	if (event->kind == ending && !nested) {
		if (event->is_end)
			rule->pending = event->at;
		else if (!rule->any_backward)
			step_rule_flush(rule);
	} else if (event->is_end && event->begin_ns < rule->pending.time_ns) {
		rule->pending = event->at;
	}
}

void step_rule_feed(struct step_rule *rule, const struct marker_event *event)
{
	switch (rule->kind) {
	case RULE_NONE:
		break;
	case RULE_LOADER:
	case RULE_BATCH:
		if (event->tid == rule->tid)
			feed_fetch_rule(rule, event);
		break;
	case RULE_BACKWARD:
	case RULE_UPDATE:
		feed_ending_rule(rule, event);
		break;
	case RULE_LABEL:
		if (event->tid == rule->tid && event->kind == MARKER_CHOSEN && !event->is_end &&
		    !(event->inside & MARKER_CHOSEN))
			tell(rule, event->at);
		break;
	}
}
