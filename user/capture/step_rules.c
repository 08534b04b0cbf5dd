#include "capture/step_rules.h"

void step_rule_init(struct step_rule *rule, enum step_rule_kind kind, uint32_t tid,
		    struct rule_context *context)
{
	*rule = (struct step_rule){
		.kind = kind, .tid = tid, .context = context, .fetches.worked = true};
}

void step_rule_deinit(struct step_rule *rule)
{
	vec_free(&rule->fetches.wrappers);
	vec_free(&rule->fetches.visits);
	vec_free(&rule->fetches.fetchers);
}

void step_rule_flush(struct step_rule *rule)
{
	struct moment pending = rule->pending;

	rule->pending.time_ns = 0;
	if (pending.time_ns)
		step_rule_tell(rule, pending, step_rule_training_role(rule->context));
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

/* One inside another is part of its step, unless they are of coroutines and only seem to nest. */
static void feed_label_rule(struct step_rule *rule, const struct marker_event *event)
{
	struct rule_context *context = rule->context;

	if (event->is_end && event->is_outlived && !context->labels_overlap)
		context->misjudged = context->labels_overlap = true;
	if (!event->is_end && (context->labels_overlap || !(event->inside & MARKER_CHOSEN)))
		step_rule_tell(rule, event->at, (struct step_role){0});
}

void step_rule_feed(struct step_rule *rule, const struct marker_event *event)
{
	switch (rule->kind) {
	case RULE_NONE:
		break;
	case RULE_LOADER:
	case RULE_BATCH:
		if (event->tid == rule->tid)
			fetch_rule_feed(rule, event);
		break;
	case RULE_BACKWARD:
	case RULE_UPDATE:
		feed_ending_rule(rule, event);
		break;
	case RULE_LABEL:
		if (event->tid == rule->tid && event->kind == MARKER_CHOSEN)
			feed_label_rule(rule, event);
		break;
	}
}
