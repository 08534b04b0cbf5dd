/*
 * Which rule fits a trainer shows only in time: one that has not called its DataLoader yet looks
 * like one that has none. Waiting to be sure would waste steps, so the best rule so far is always
 * in force, and markers are kept. When a better one turns up they are played to it again, and the
 * steps come out as if it had been known from the start.
 */
#include "capture/steps.h"

#include "capture/loop_thread.h"

#define MAX_HISTORY 65536
#define MAX_THREADS 1024

/* The kinds of marker that a thread has shown. */
struct evidence {
	uint32_t tid;
	uint8_t outermost, any;
};

struct steps {
	struct step_choice choice;
	struct rule_context context;
	char *label_rule;
	VEC(struct evidence) threads;
	VEC(struct marker_event) history;
	unsigned score;
	bool frozen;
	struct moment start; /* time 0 for none */
	struct step_rule rule;
	uint32_t first_tid; /* that the rule was found on */
	struct loop_thread loop;
	struct step_totals totals;
};

static const struct {
	const char *text;
	unsigned trusted_after; /* steps; more than a better rule's marker is likely to stay away */
} RULES[] = {
	[RULE_NONE] = {NULL, 0},
	[RULE_LOADER] =
		{"batch: a step begins at each DataLoader fetch (no backward or optimizer seen)",
		 8},
	[RULE_BACKWARD] = {"backward: a step ends with each backward pass", 40},
	[RULE_UPDATE] = {"optimizer: a step ends with each optimizer update", 8},
	[RULE_BATCH] = {"batch: a step begins at the first DataLoader fetch after a backward pass "
			"or optimizer step",
			0},
	[RULE_LABEL] = {NULL, 0},
};

struct steps *steps_create(struct step_choice choice, struct steps_listener listener)
{
	struct steps *steps = xcalloc(1, sizeof(*steps));

	steps->choice = choice;
	steps->context = (struct rule_context){.listener = listener, .phases = choice.phases};
	if (choice.mode == STEP_FUNCTION)
		steps->label_rule =
			xasprintf("function:%s: a step begins at each call of it", choice.name);
	if (choice.mode == STEP_LABEL)
		steps->label_rule =
			xasprintf("label:%s: a step begins each time that label does", choice.name);
	return steps;
}

void steps_destroy(struct steps **steps)
{
	if (!*steps)
		return;
	step_rule_deinit(&(*steps)->rule);
	map_free(&(*steps)->context.site_phases);
	map_free(&(*steps)->context.site_marks);
	loop_thread_deinit(&(*steps)->loop);
	vec_free(&(*steps)->threads);
	vec_free(&(*steps)->history);
	free((*steps)->label_rule);
	free(*steps);
	*steps = NULL;
}

static bool matches(const char *pattern, const char *label, size_t length)
{
	bool open_ended = ends_with(pattern, "*");
	size_t fixed = strlen(pattern) - open_ended;

	return (open_ended ? length >= fixed : length == fixed) &&
	       memcmp(label, pattern, fixed) == 0;
}

enum marker_kind steps_classify(const struct steps *steps, const char *label, size_t length)
{
	if (steps->choice.mode == STEP_LABEL && matches(steps->choice.name, label, length))
		return MARKER_CHOSEN;
	if (matches(BATCH_LABEL "*", label, length))
		return MARKER_BATCH;
	return matches(UPDATE_LABEL "*", label, length) ? MARKER_UPDATE : MARKER_OTHER;
}

static enum step_rule_kind rule_for(enum step_mode mode, const struct evidence *thread)
{
	bool fetches = thread->outermost & MARKER_BATCH;
	enum step_rule_kind by_batch =
		thread->any & (MARKER_BACKWARD | MARKER_UPDATE) ? RULE_BATCH : RULE_LOADER;

	switch (mode) {
	case STEP_AUTO:
		if (fetches)
			return by_batch;
		if (thread->outermost & MARKER_UPDATE)
			return RULE_UPDATE;
		return thread->any & MARKER_BACKWARD ? RULE_BACKWARD : RULE_NONE;
	case STEP_BATCH:
		return fetches ? by_batch : RULE_NONE;
	case STEP_OPTIMIZER:
		return thread->any & MARKER_UPDATE ? RULE_UPDATE : RULE_NONE;
	case STEP_BACKWARD:
		return thread->any & MARKER_BACKWARD ? RULE_BACKWARD : RULE_NONE;
	case STEP_LABEL:
	case STEP_FUNCTION:
		return thread->any & MARKER_CHOSEN ? RULE_LABEL : RULE_NONE;
	}
	return RULE_NONE;
}

static struct evidence *evidence_of(struct steps *steps, uint32_t tid)
{
	vec_for_each (thread, &steps->threads) {
		if (thread->tid == tid)
			return thread;
	}
	if (steps->threads.count == MAX_THREADS)
		vec_remove(&steps->threads, 0);
	vec_push(&steps->threads, (struct evidence){.tid = tid});
	return vec_last(&steps->threads);
}

/* Returns whether the event made a better rule known, which is then in force. */
static bool weigh(struct steps *steps, const struct marker_event *event)
{
	struct evidence *thread = evidence_of(steps, event->tid);

	thread->any |= event->kind;
	if (step_rule_is_outermost(event))
		thread->outermost |= event->kind;

	/* The thread that runs backward is the loop's, whatever other threads show. */
	enum step_rule_kind kind = rule_for(steps->choice.mode, thread);
	bool runs_backward = kind != RULE_LABEL && (thread->any & MARKER_BACKWARD);
	unsigned score = kind + (runs_backward ? ARRAY_SIZE(RULES) : 0);

	if (kind == RULE_NONE || score <= steps->score)
		return false;
	steps->score = score;
	steps->first_tid = thread->tid;
	step_rule_deinit(&steps->rule);
	step_rule_init(&steps->rule, kind, thread->tid, &steps->context);
	return true;
}

static void play(struct steps *steps, const struct marker_event *event)
{
	step_rule_feed(&steps->rule, event);
	if (!event->is_end || !event->begin_ns || event->tid != steps->rule.tid ||
	    (event->inside & event->kind))
		return;
	if (event->kind == MARKER_BATCH)
		steps->totals.data_ns += event->at.time_ns - event->begin_ns;
	if (event->kind == MARKER_BACKWARD)
		steps->totals.backward_ns += event->at.time_ns - event->begin_ns;
}

static void follow(struct steps *steps, const struct marker_event *event)
{
	play(steps, event);
	if (!loop_thread_has_moved(&steps->loop, &steps->rule, event))
		return;
	steps->rule.tid = event->tid;
	steps->rule.fetches.wrappers.count = 0;
	vec_for_each (missed, &steps->loop.others)
		play(steps, missed);
	steps->loop.others.count = 0;
}

void steps_replay(struct steps *steps)
{
	const struct steps_listener *listener = &steps->context.listener;
	struct step_rule *rule = &steps->rule;

	if (steps->frozen)
		return;
	do {
		steps->context.misjudged = false;
		step_rule_deinit(rule);
		step_rule_init(rule, rule->kind,
			       steps->choice.is_live ? rule->tid : steps->first_tid,
			       &steps->context);
		loop_thread_deinit(&steps->loop);
		listener->restart(listener->context);
		if (steps->start.time_ns &&
		    (rule->kind == RULE_UPDATE || rule->kind == RULE_BACKWARD))
			listener->boundary(listener->context, steps->start,
					   step_rule_training_role(&steps->context));
		vec_for_each (past, &steps->history)
			follow(steps, past);
	} while (steps->context.misjudged);
}

struct step_totals steps_totals(const struct steps *steps)
{
	return steps->totals;
}

void steps_feed(struct steps *steps, const struct marker_event *event)
{
	if (steps->choice.is_live)
		steps->history.count = 0;
	if (steps->history.count == MAX_HISTORY) {
		steps_freeze(steps);
		steps->history.count = 0;
	}
	if (!steps->frozen) {
		vec_push(&steps->history, *event);
		if (weigh(steps, event)) {
			steps_replay(steps);
			return;
		}
	}
	/* Training has begun after validation. Both rules begin steps at fetches, so counting goes
	 * on. */
	if (steps->frozen && steps->rule.kind == RULE_LOADER && event->tid == steps->rule.tid &&
	    (event->kind & (MARKER_BACKWARD | MARKER_UPDATE)))
		steps->rule.kind = RULE_BATCH;
	follow(steps, event);
	if (steps->context.misjudged)
		steps_replay(steps);
}

void steps_mark_start(struct steps *steps, struct moment at)
{
	if (steps->rule.kind == RULE_NONE)
		steps->start = at;
}

void steps_flush(struct steps *steps)
{
	step_rule_flush(&steps->rule);
}

bool steps_has_pending(const struct steps *steps)
{
	return steps->rule.pending.time_ns || steps->rule.fetches.wrappers.count;
}

bool steps_follow_fetches(const struct steps *steps)
{
	return steps->rule.kind == RULE_LOADER || steps->rule.kind == RULE_BATCH;
}

bool steps_settled(const struct steps *steps)
{
	if (steps->choice.mode != STEP_AUTO || steps->frozen)
		return true;
	return steps->rule.boundaries >= RULES[steps->rule.kind].trusted_after;
}

void steps_freeze(struct steps *steps)
{
	if (steps->rule.kind == RULE_NONE)
		return;
	steps->frozen = true;
	vec_free(&steps->history);
}

bool steps_labels_overlap(const struct steps *steps)
{
	return steps->context.labels_overlap;
}

bool steps_have_rivals(const struct steps *steps)
{
	return steps->loop.has_rivals;
}

const char *steps_rule(const struct steps *steps)
{
	return steps->rule.kind == RULE_LABEL ? steps->label_rule : RULES[steps->rule.kind].text;
}

uint32_t steps_loop_thread(const struct steps *steps)
{
	return steps->rule.tid;
}
