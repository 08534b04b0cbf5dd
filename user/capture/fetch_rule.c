/*
 * Steps that begin at a DataLoader's fetch, with their phases and epochs.
 *
 * A framework's frames name the phase. In other loops it is learned for each site that fetches: one
 * that fetches again with no backward in between validates, and so does one whose only batch is
 * worked on before the training loop comes round again. The rest train. What a step is may show
 * only after it has begun, as when its first fetch finds the last phase's loader exhausted, so the
 * listener may hear of it again.
 */
#include "base/clock.h"
#include "capture/step_rules.h"

/* Restarting a DataLoader, or fetching from a second one, leaves a shorter gap than this. */
#define LONGEST_IDLE_GAP_NS (5 * NS_PER_MS)

#define BACK_TO_BACK_NS (100 * NS_PER_US)
#define MAX_VISITED_SITES 64
#define MAX_FETCHERS 16
#define MOST_VOTES 3
/* Validating a batch takes at least this, and a third of what training's forward pass does. */
#define SHORTEST_VALIDATION_NS (50 * NS_PER_US)

enum site_mark {
	MARK_TRAINS = 1 << 0,	    /* a backward pass has followed its fetch */
	MARK_TRAINS_ALONE = 1 << 1, /* in a step with no other site's */
	MARK_VALIDATES_ONE = 1 << 2,
};

static uint64_t gap_before(const struct fetches *fetches, uint64_t fetch_ns)
{
	return (fetches->seed_ns ? fetches->seed_ns : fetch_ns) - fetches->end_ns;
}

/* A fetch from a second loader, or after an exhausted one, follows far sooner than usual. */
static bool gap_held_work(struct fetches *fetches, uint64_t fetch_ns)
{
	if (!fetches->end_ns)
		return true;

	uint64_t gap = gap_before(fetches, fetch_ns);

	fetches->gaps_ns[fetches->gap_count++ % RULE_RECENT_GAPS] = gap;

	uint64_t usual =
		percentile(fetches->gaps_ns, min_u64(fetches->gap_count, RULE_RECENT_GAPS), 75);

	return gap >= min_u64(usual / (fetches->seed_ns ? 2 : 4), LONGEST_IDLE_GAP_NS);
}

static struct fetcher *fetcher_at(struct fetches *fetches, struct loop_site site)
{
	vec_for_each (known, &fetches->fetchers) {
		if (known->site == site.id && known->iterator == site.iterator)
			return known;
	}
	if (fetches->fetchers.count == MAX_FETCHERS)
		vec_remove(&fetches->fetchers, 0);
	vec_push(&fetches->fetchers, (struct fetcher){site.id, site.iterator, .votes = 0});
	return vec_last(&fetches->fetchers);
}

/*
 * Without a backward pass, a loader that is read again begins a step however quick the batch was.
 * Another loader does if work mostly comes before it, and otherwise is zipped with the first.
 */
static bool is_next_batch(struct fetches *fetches, struct loop_site site, uint64_t now_ns)
{
	bool held_work = gap_held_work(fetches, now_ns);

	/* Without stacks, the last fetch may have found its loader's end, or been zipped with this.
	 */
	if (!site.id || fetches->outcome == FETCH_UNKNOWN)
		return held_work ||
		       (!fetches->seed_ns && gap_before(fetches, now_ns) > BACK_TO_BACK_NS);

	struct fetcher *fetcher = fetcher_at(fetches, site);

	fetcher->votes += held_work ? fetcher->votes < MOST_VOTES : -(fetcher->votes > -MOST_VOTES);
	if (fetcher->is_in_step || (fetches->seed_ns && site.id == fetches->site.id))
		return true;
	return fetcher->votes ? fetcher->votes > 0 : held_work;
}

static void note_fetcher(struct fetches *fetches, struct loop_site site, bool begins_step)
{
	if (fetches->outcome ==
	    FETCH_EXHAUSTED) /* new iterators may swap the old ones' addresses */
		fetches->fetchers.count = 0;
	vec_for_each (known, &fetches->fetchers)
		known->is_in_step &= !begins_step;
	fetcher_at(fetches, site)->is_in_step = true;
}

/* Whether the loop has had a batch since the latest fetch, which ends the step. */
static bool step_is_over(struct fetches *fetches, struct loop_site site, enum phase next,
			 uint64_t now_ns)
{
	bool same_phase = next == fetches->role.phase;

	if (fetches->worked || (same_phase && next == PHASE_TRAIN))
		return fetches->worked;
	if (fetches->site.reads_ahead)
		return !fetches->began_pass;
	if (fetches->outcome == FETCH_EXHAUSTED)
		return false;
	if (fetches->outcome == FETCH_BATCH && (!same_phase || fetches->site.phase))
		return true;
	return is_next_batch(fetches, site, now_ns);
}

static struct step_role role_of(const struct step_rule *rule, enum phase phase)
{
	unsigned counted = rule->context->phases;

	if (!counted)
		counted = rule->kind == RULE_LOADER ? ALL_PHASES : PHASE_BIT(PHASE_TRAIN);

	bool is_aside = !(counted & PHASE_BIT(phase));
	bool has_epochs =
		!is_aside && (rule->kind == RULE_LOADER || !(counted & PHASE_BIT(PHASE_TRAIN)));

	/* A training step may yet turn out to validate, so only its backward begins an epoch. */
	return (struct step_role){
		.phase = phase,
		.is_aside = is_aside,
		.tid = rule->tid,
		.begins_epoch =
			rule->fetches.step_begins_pass &&
			(phase == PHASE_TRAIN ? rule->fetches.worked && !is_aside : has_epochs),
		.follows_epoch = is_aside && (rule->fetches.ran_out & counted),
	};
}

static void revise(struct step_rule *rule, enum phase phase)
{
	const struct steps_listener *listener = &rule->context->listener;
	struct step_role role = role_of(rule, phase), told = rule->fetches.role;

	rule->fetches.role = role;
	if (rule->boundaries && (role.phase != told.phase ||
				 role.begins_epoch != told.begins_epoch || role.tid != told.tid))
		listener->revise(listener->context, role);
}

static void learn(struct step_rule *rule, uint32_t site, enum phase phase)
{
	uint64_t *known = map_at(&rule->context->site_phases, site);

	rule->context->misjudged |= *known == PHASE_VALIDATION && phase == PHASE_TRAIN;
	if (*known != PHASE_TRAIN)
		*known = phase;
}

/* Returns whether the site has fetched since the last work, and not only to find its loader's end.
 */
static bool note_visit(struct fetches *fetches, uint32_t site)
{
	vec_for_each (visits, &fetches->visits) {
		if (visits->id != site)
			continue;
		visits->count++;
		return !fetches->seed_ns && fetches->outcome != FETCH_EXHAUSTED;
	}
	if (fetches->visits.count < MAX_VISITED_SITES)
		vec_push(&fetches->visits, (struct site_visits){site, 1});
	return false;
}

static bool has_mark(const struct step_rule *rule, uint32_t site, enum site_mark mark)
{
	const uint64_t *marks = map_find(&rule->context->site_marks, site);

	return marks && (*marks & mark);
}

/*
 * A site that fetched once is a second training loader's, unless its batch has been worked on and
 * `next` begins the loop anew. That is plain if `next` lies above in the code. If it has only
 * trained by itself before, the site may as well add a batch to some steps, so it needs one more
 * sign.
 */
static void judge_lone_fetch(struct step_rule *rule, struct loop_site next, uint64_t now_ns)
{
	struct fetches *fetches = &rule->fetches;
	uint32_t site = fetches->site.id;
	bool begins_anew =
		next.loops_back || (has_mark(rule, next.id, MARK_TRAINS_ALONE) &&
				    (fetches->site.seems_to_evaluate || fetches->began_pass));

	if (fetches->worked || fetches->role.phase != PHASE_TRAIN ||
	    fetches->outcome != FETCH_BATCH || !site || has_mark(rule, site, MARK_TRAINS) ||
	    !has_mark(rule, next.id, MARK_TRAINS) || !begins_anew || !fetches->forward_ns ||
	    gap_before(fetches, now_ns) < max_u64(fetches->forward_ns / 3, SHORTEST_VALIDATION_NS))
		return;

	uint64_t *known = map_at(&rule->context->site_phases, site);

	rule->context->misjudged |= *known == PHASE_TRAIN;
	*known = PHASE_VALIDATION;
	*map_at(&rule->context->site_marks, site) |= MARK_VALIDATES_ONE;
	revise(rule, PHASE_VALIDATION);
}

static enum phase phase_at(struct step_rule *rule, struct loop_site site)
{
	if (site.phase || rule->kind == RULE_LOADER)
		return site.phase;
	if (!site.id)
		return rule->fetches.role.phase ? rule->fetches.role.phase : PHASE_TRAIN;

	const uint64_t *known = map_find(&rule->context->site_phases, site.id);

	if (!note_visit(&rule->fetches, site.id) || known)
		return known ? (enum phase) * known : PHASE_TRAIN;
	learn(rule, site.id, PHASE_VALIDATION);
	revise(rule, PHASE_VALIDATION);
	return PHASE_VALIDATION;
}

/* Returns whether it is another than the phase's last. */
static bool note_pass(struct fetches *fetches, enum phase phase, uint32_t pass)
{
	uint32_t last = fetches->passes[phase];

	fetches->passes[phase] = pass ? pass : last;
	return last && last != fetches->passes[phase];
}

/* A label that wraps the fetch, as in `with record_function("load")`, begins the step with it. */
static void on_fetch(struct step_rule *rule, const struct marker_event *event)
{
	struct fetches *fetches = &rule->fetches;
	if (rule->kind == RULE_BATCH && event->site.id)
		judge_lone_fetch(rule, event->site, event->at.time_ns);

	enum phase phase = phase_at(rule, event->site);
	bool begins_step = step_is_over(fetches, event->site, phase, event->at.time_ns);

	note_fetcher(fetches, event->site, begins_step);

	fetches->visits_are_whole &= event->site.id != 0;
	fetches->site = event->site;
	fetches->outcome = FETCH_UNKNOWN;
	fetches->began_pass = note_pass(fetches, phase, event->site.pass) || fetches->seed_ns ||
			      (fetches->ran_out & PHASE_BIT(phase));
	fetches->step_begins_pass =
		fetches->began_pass || (fetches->step_begins_pass && !begins_step);
	fetches->worked = false;
	if (phase != PHASE_TRAIN)
		fetches->ran_out &= ~PHASE_BIT(phase);
	if (!begins_step) {
		revise(rule, phase);
		return;
	}
	fetches->role = role_of(rule, phase);
	step_rule_tell(rule, fetches->wrappers.count ? fetches->wrappers.items[0] : event->at,
		       fetches->role);
}

/* A site that has yet to show its phase passes for training, but may be ending a validation. */
static bool phase_is_guessed(const struct step_rule *rule)
{
	const struct fetches *fetches = &rule->fetches;

	return fetches->role.phase == PHASE_TRAIN && fetches->site.id &&
	       !map_find(&rule->context->site_phases, fetches->site.id);
}

static void on_fetch_end(struct step_rule *rule, const struct marker_event *event)
{
	struct fetches *fetches = &rule->fetches;

	fetches->outcome = event->outcome;
	if (event->outcome == FETCH_EXHAUSTED && phase_is_guessed(rule))
		fetches->unclaimed_end = fetches->site.id;
	else if (event->outcome == FETCH_EXHAUSTED)
		fetches->ran_out |= PHASE_BIT(fetches->role.phase);
	fetches->end_ns = event->at.time_ns;
	fetches->seed_ns = 0;
	fetches->wrappers.count = 0;
}

/* If the site whose loader ran out has turned out to train, that was an epoch's end. */
static void claim_end(struct fetches *fetches)
{
	if (fetches->unclaimed_end && fetches->unclaimed_end == fetches->site.id) {
		fetches->ran_out |= PHASE_BIT(PHASE_TRAIN);
		fetches->step_begins_pass |= fetches->outcome != FETCH_EXHAUSTED;
	}
	fetches->unclaimed_end = 0;
}

/* The last site to fetch trains, and so does each that fetched once, as a second loader does. */
static void on_work(struct step_rule *rule, uint64_t now_ns)
{
	struct fetches *fetches = &rule->fetches;
	bool saw_all = fetches->visits_are_whole;

	fetches->visits_are_whole = true;
	if (fetches->worked)
		return;
	fetches->worked = true;
	fetches->forward_ns = fetches->end_ns ? now_ns - fetches->end_ns : 0;
	if (fetches->site.id)
		*map_at(&rule->context->site_marks, fetches->site.id) |=
			MARK_TRAINS |
			(saw_all && fetches->visits.count == 1 ? MARK_TRAINS_ALONE : 0);
	vec_for_each (visits, &fetches->visits) {
		if ((saw_all && visits->count == 1 &&
		     !has_mark(rule, visits->id, MARK_VALIDATES_ONE)) ||
		    visits->id == fetches->site.id)
			learn(rule, visits->id, PHASE_TRAIN);
	}
	fetches->visits.count = 0;
	claim_end(fetches);
	if (fetches->site.phase)
		return;
	if (fetches->step_begins_pass && fetches->outcome != FETCH_EXHAUSTED)
		fetches->ran_out &= ~PHASE_BIT(PHASE_TRAIN);
	revise(rule, PHASE_TRAIN);
}

static void track_wrapper(struct fetches *fetches, const struct marker_event *event)
{
	if (!event->is_end) {
		vec_push(&fetches->wrappers, event->at);
		return;
	}
	for (size_t i = fetches->wrappers.count; i-- > 0;) {
		if (fetches->wrappers.items[i].time_ns == event->begin_ns)
			vec_remove(&fetches->wrappers, i);
	}
}

void fetch_rule_feed(struct step_rule *rule, const struct marker_event *event)
{
	struct fetches *fetches = &rule->fetches;

	if (event->kind == MARKER_OTHER) {
		track_wrapper(fetches, event);
	} else if (event->kind == MARKER_SEED) {
		if (!fetches->seed_ns && step_rule_is_outermost(event))
			fetches->seed_ns = event->at.time_ns;
	} else if (event->kind != MARKER_BATCH) {
		if (!(event->inside & MARKER_BATCH))
			on_work(rule, event->at.time_ns);
		fetches->wrappers.count = 0;
	} else if (step_rule_is_outermost(event) && event->is_end) {
		on_fetch_end(rule, event);
	} else if (step_rule_is_outermost(event)) {
		on_fetch(rule, event);
	}
}
