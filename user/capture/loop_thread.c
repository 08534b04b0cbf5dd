#include "capture/loop_thread.h"

#define MAX_KEPT 1024
/* While the old thread lives, a new one must make so many steps; and more if both have stepped. */
#define TAKEOVER_STEPS 3
#define RIVALS_TAKEOVER_STEPS 16

#define WORK (MARKER_BACKWARD | MARKER_UPDATE)

/* The markers of which a step has at least one under each rule. */
static const uint8_t STEPPING[] = {
	[RULE_LOADER] = MARKER_BATCH,  [RULE_BACKWARD] = MARKER_BACKWARD,
	[RULE_UPDATE] = MARKER_UPDATE, [RULE_BATCH] = MARKER_BATCH | WORK,
	[RULE_LABEL] = MARKER_CHOSEN,
};

void loop_thread_deinit(struct loop_thread *loop)
{
	vec_free(&loop->others);
	*loop = (struct loop_thread){0};
}

/* Under the batch rule that takes a fetch and then work, or else a prefetch thread would count. */
static size_t count_steps(const struct loop_thread *loop, enum step_rule_kind kind, uint32_t tid)
{
	bool has_fetched = false;
	size_t count = 0;

	vec_for_each (event, &loop->others) {
		if (event->tid != tid || event->is_end || !(event->kind & STEPPING[kind]))
			continue;
		count += kind != RULE_BATCH || (has_fetched && (event->kind & WORK));
		has_fetched = event->kind == MARKER_BATCH;
	}
	return count;
}

static bool takes_over(struct loop_thread *loop, const struct step_rule *rule,
		       const struct marker_event *event)
{
	const struct steps_listener *listener = &rule->context->listener;
	size_t steps = count_steps(loop, rule->kind, event->tid);

	if (listener->has_ended && listener->has_ended(listener->context, rule->tid))
		return rule->kind != RULE_BATCH || steps || event->kind == MARKER_BATCH;
	loop->was_overtaken |= steps != 0;
	return steps >= (loop->has_rivals ? RIVALS_TAKEOVER_STEPS : TAKEOVER_STEPS);
}

bool loop_thread_has_moved(struct loop_thread *loop, const struct step_rule *rule,
			   const struct marker_event *event)
{
	size_t kept = 0;

	if (rule->kind == RULE_NONE)
		return false;
	if (event->tid == rule->tid) {
		loop->is_inside =
			(event->inside | (event->is_end ? 0 : event->kind)) & (MARKER_BATCH | WORK);
		if (event->kind & STEPPING[rule->kind]) {
			loop->has_rivals |= loop->was_overtaken;
			loop->was_overtaken = false;
			loop->others.count = 0;
		}
		return false;
	}
	if (loop->is_inside) /* they may be working for it */
		return false;
	if (loop->others.count == MAX_KEPT)
		loop->others.count = 0;
	vec_push(&loop->others, *event);
	if (event->is_end || !(event->kind & STEPPING[rule->kind]) ||
	    !takes_over(loop, rule, event))
		return false;
	vec_for_each (other, &loop->others) {
		if (other->tid == event->tid)
			loop->others.items[kept++] = *other;
	}
	loop->others.count = kept;
	loop->was_overtaken = false;
	loop->is_inside = (event->inside | event->kind) & (MARKER_BATCH | WORK);
	return true;
}
