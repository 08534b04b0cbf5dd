#include "capture/windows.h"

#include <inttypes.h>

/* Assumed for placing the operator probes until it has been measured. */
#define FIRST_LEAD_NS (400 * NS_PER_MS)
#define LEAD_MARGIN_NS (50 * NS_PER_MS)

/* A launched trainer's pace is unknown, so a window this near its start is armed beforehand. */
#define ARMED_FROM_START_STEPS 8
/* About half a second of the trainer's time. */
#define MAX_IDLE_HITS 500000

/* A step this many times longer than usual is something else: validation, or a hang. */
#define PATIENCE_FACTOR 10

/* Past the end of a time window, so that a hit which was being written has reached the ring. */
#define RING_SETTLE_NS (20 * NS_PER_MS)

/* A window with a set beginning has its probes asked for, and is opened, so long ahead of it. */
#define START_LEAD_NS (750 * NS_PER_MS)
#define START_OPENING_NS (50 * NS_PER_MS)

#define HOLD_FOR_BASELINE_NS (2 * NS_PER_S)
#define BASELINE_STEPS 3
#define HOLD_FOR_RULE_NS (10 * NS_PER_S)
#define MAX_QUEUED 64

/* Around the last window's end. */
#define FINISHING_BEFORE_NS (15 * NS_PER_MS)
#define FINISHING_AFTER_NS (60 * NS_PER_MS)

static bool is_timed(const struct windows *windows)
{
	return windows->options.duration_ns != 0;
}

void windows_init(struct windows *windows, const struct window_options *options,
		  const struct probe_state *probes, struct windows_listener listener)
{
	*windows = (struct windows){
		.options = *options,
		.listener = listener,
		.probes = probes,
		.origin_ns = NEVER,
		.first_active = schedule_first_active(&options->schedule, 0),
	};
}

void windows_deinit(struct windows *windows)
{
	vec_for_each (recording, &windows->queue)
		recording_free(recording);
	vec_free(&windows->queue);
}

void windows_start(struct windows *windows, uint64_t now_ns)
{
	windows->origin_ns = now_ns;
}

void windows_restart(struct windows *windows)
{
	windows->pace = (struct pace){0};
	windows->last = (struct moment){0};
	windows->begun = windows->epochs = 0;
	memset(windows->begun_of_phase, 0, sizeof(windows->begun_of_phase));
	if (is_timed(windows)) {
		vec_for_each (recording, &windows->queue)
			(*recording)->steps.count = (*recording)->counted_steps = 0;
		return;
	}
	windows_deinit(windows);
	windows->cycle = 0;
	windows->first_active = schedule_first_active(&windows->options.schedule, 0);
	windows->open = windows->done = false;
}

static struct recording *open_window(struct windows *windows, struct moment at)
{
	struct recording *recording = xcalloc(1, sizeof(*recording));

	recording->window = ++windows->made;
	recording->cycle = windows->cycle;
	recording->begin = at;
	recording->end.time_ns =
		is_timed(windows) ? at.time_ns + windows->options.duration_ns : NEVER;
	vec_push(&windows->queue, recording);
	windows->open = true;
	return recording;
}

static void close_window(struct windows *windows, struct moment at)
{
	struct recording *recording = *vec_last(&windows->queue);
	const struct schedule *schedule = &windows->options.schedule;

	recording->end = at;
	windows->open = false;
	windows->cycle++;
	windows->first_active = schedule_first_active(schedule, windows->cycle);
	windows->done = is_timed(windows) || !schedule_has_cycle(schedule, windows->cycle);
	windows->listener.closed(windows->listener.context, recording);
}

/* Adds the step that has been running, if it lies within the latest window. */
static void add_step(struct windows *windows, uint64_t end_ns, bool whole)
{
	struct recording *recording = windows->queue.count ? *vec_last(&windows->queue) : NULL;
	uint64_t begin_ns = windows->last.time_ns;

	if (!recording || begin_ns < recording->begin.time_ns || begin_ns >= end_ns ||
	    end_ns > recording->end.time_ns)
		return;
	vec_push(&recording->steps, windows->current);
	vec_last(&recording->steps)->end_ns = end_ns;
	vec_last(&recording->steps)->whole = whole;
	recording->counted_steps += !windows->current.is_aside;
}

static void drop_window(struct windows *windows)
{
	recording_free(&windows->queue.items[--windows->queue.count]);
	windows->open = false;
}

/* Closes an open window where its last counted step ended. `reason` makes it partial. */
static void close_after_counted(struct windows *windows, const char *reason)
{
	if (!windows->open)
		return;

	struct recording *recording = *vec_last(&windows->queue);

	if (!recording->counted_steps) {
		drop_window(windows);
		return;
	}
	while (vec_last(&recording->steps)->is_aside)
		recording->steps.count--;
	recording->partial = reason;
	close_window(windows, windows->counted_end);
}

static void finish(struct windows *windows)
{
	close_after_counted(windows, NULL);
	windows->done = true;
}

/* An active step must be whole, so a window whose probes came late begins at a later step. */
static void open_if_due(struct windows *windows, struct moment at, uint64_t step)
{
	const struct window_gate *gate = windows->gate;

	if (windows->open || windows->done || windows->ending || step < windows->first_active ||
	    windows->probes->complete_since_ns > at.time_ns || windows->queue.count >= MAX_QUEUED ||
	    (gate && (windows->cycle >= gate->below_cycle || step < gate->from_step)))
		return;

	struct recording *recording = open_window(windows, at);

	if (step > windows->first_active)
		vec_push(&recording->warnings,
			 xasprintf("the window moved from step %" PRIu64 " to step %" PRIu64
				   " because profbpf was not ready in time; more wait or warmup "
				   "steps avoid that",
				   windows->first_active, step));
}

static enum step_action action_of(const struct windows *windows, uint64_t step)
{
	const struct schedule *schedule = &windows->options.schedule;

	if (windows->done)
		return ACTION_DONE;
	if (windows->open)
		return !is_timed(windows) && (*vec_last(&windows->queue))->counted_steps + 1 ==
						     schedule->active
			       ? ACTION_SAVE
			       : ACTION_RECORD;
	return step + schedule->warmup >= windows->first_active ? ACTION_WARMUP : ACTION_WAIT;
}

static bool is_numbered(const struct windows *windows)
{
	return windows->last.time_ns >= windows->origin_ns;
}

/* With an epoch limit, steps count from the next epoch's first. */
static void follow_epochs(struct windows *windows, struct step_role role)
{
	uint64_t limit = windows->options.epoch_limit;

	windows->epochs += role.begins_epoch;
	if (limit && windows->epochs + role.follows_epoch > limit)
		finish(windows);
	windows->current.is_aside |= limit && !windows->epochs;
}

static void begin_step(struct windows *windows, struct step_role role)
{
	struct step *step = &windows->current;

	windows->role = role;
	*step = (struct step){.begin_ns = windows->last.time_ns,
			      .is_aside = role.is_aside,
			      .phase = role.phase,
			      .tid = role.tid};
	if (!is_numbered(windows))
		return;
	follow_epochs(windows, role);
	step->phase_number = windows->begun_of_phase[role.phase]++;
	step->number = step->is_aside ? step->phase_number : windows->begun++;
	if (step->is_aside) {
		if (windows->options.evaluates && !is_timed(windows))
			close_after_counted(
				windows, windows->options.epoch_limit ? NULL : "the phase ended");
		return;
	}
	if (!is_timed(windows))
		open_if_due(windows, windows->last, step->number);
	windows->listener.step(windows->listener.context, step->number,
			       action_of(windows, step->number));
}

void windows_boundary(struct windows *windows, struct moment at, struct step_role role)
{
	const struct probe_state *probes = windows->probes;
	uint64_t begin_ns = windows->last.time_ns, limit = windows->options.step_limit;

	if (at.time_ns <= begin_ns)
		return;
	if (begin_ns && !windows->role.is_aside)
		pace_add(&windows->pace, at.time_ns - begin_ns,
			 at.time_ns > probes->first_placed_ns && begin_ns < probes->last_removed_ns,
			 begin_ns >= windows->origin_ns);
	add_step(windows, at.time_ns, true);
	if (!windows->current.is_aside)
		windows->counted_end = at;
	windows->last = at;
	windows->stalled = false;
	if (windows->open && !is_timed(windows) &&
	    (*vec_last(&windows->queue))->counted_steps == windows->options.schedule.active)
		close_window(windows, at);
	if (limit && windows->begun >= limit)
		finish(windows);
	begin_step(windows, role);
}

void windows_revise(struct windows *windows, struct step_role role)
{
	if (is_numbered(windows)) {
		windows->epochs -= windows->role.begins_epoch;
		windows->begun_of_phase[windows->role.phase]--;
		windows->begun -= !windows->current.is_aside;
		if (windows->open && !is_timed(windows) &&
		    !(*vec_last(&windows->queue))->steps.count)
			drop_window(windows);
	}
	begin_step(windows, role);
}

bool windows_cut(struct windows *windows, struct moment at, const char *reason)
{
	struct recording *recording = windows->open ? *vec_last(&windows->queue) : NULL;

	at.time_ns = max_u64(at.time_ns, windows->last.time_ns);
	if (recording && at.time_ns <= recording->begin.time_ns) {
		drop_window(windows);
		recording = NULL;
	}
	if (recording) {
		if (at.time_ns < recording->end.time_ns)
			recording->partial = reason;
		at.time_ns = min_u64(at.time_ns, recording->end.time_ns);
		if (!is_timed(windows))
			add_step(windows, at.time_ns, false);
		close_window(windows, at);
	}
	windows->open = false;
	windows->done = true;
	return recording;
}

bool windows_drop_timed(struct windows *windows)
{
	if (!is_timed(windows) || !windows->open)
		return false;
	drop_window(windows);
	return true;
}

/* Slow steps are no stall: the limit grows with the steps that were seen. */
static void watch_for_stall(struct windows *windows, struct moment now)
{
	uint64_t since_ns = max_u64(windows->origin_ns, windows->last.time_ns);
	uint64_t limit_ns = max_u64(windows->options.step_timeout_ns,
				    PATIENCE_FACTOR * pace_percentile(&windows->pace.all, 50));

	if (now.time_ns <= since_ns || now.time_ns - since_ns < limit_ns)
		return;
	windows->timed_out = true;
	if (windows->open) {
		windows_cut(windows, now, "no step ended within --step-timeout");
	} else if (windows->cycle == 0 &&
		   (!windows->last.time_ns ||
		    now.time_ns - since_ns >= PATIENCE_FACTOR * windows->options.step_timeout_ns)) {
		windows->stalled = false;
		windows->options.duration_ns = FALLBACK_WINDOW_NS;
		windows->fell_back = true;
	} else {
		windows->stalled = true;
	}
}

static bool awaits_phase(const struct windows *windows)
{
	return windows->options.evaluates && !windows->fell_back &&
	       (!windows->last.time_ns || windows->role.is_aside);
}

static void open_timed(struct windows *windows, struct moment now)
{
	uint64_t start_ns = windows->options.start_ns;

	if (now.time_ns + START_OPENING_NS < start_ns)
		return;

	struct recording *recording = open_window(
		windows, (struct moment){max_u64(start_ns, now.time_ns), now.spool_offset});

	if (start_ns && now.time_ns > start_ns + START_OPENING_NS)
		vec_push(&recording->warnings,
			 xasprintf("the window began %" PRIu64 " ms after --start-at",
				   (now.time_ns - start_ns) / NS_PER_MS));
}

void windows_tick(struct windows *windows, struct moment now)
{
	if (windows->done || windows->origin_ns == NEVER)
		return;
	if (!is_timed(windows)) {
		watch_for_stall(windows, now);
	} else if (!windows->open) {
		if (windows->probes->complete_since_ns <= now.time_ns && !awaits_phase(windows) &&
		    (!windows->gate || windows->gate->below_cycle))
			open_timed(windows, now);
	} else {
		uint64_t end_ns = (*vec_last(&windows->queue))->end.time_ns;

		if (now.time_ns >= end_ns + RING_SETTLE_NS)
			close_window(windows, (struct moment){end_ns, now.spool_offset});
	}
}

/* How long before a window its probes should be asked for, or be left where they are. */
static uint64_t lead_ns(const struct probe_state *probes)
{
	uint64_t lead = probes->placing_took_ns ? 2 * probes->placing_took_ns + LEAD_MARGIN_NS
						: FIRST_LEAD_NS;

	if (probes->complete_since_ns == NEVER && probes->last_removed_ns != NEVER &&
	    !probes->is_removing)
		return lead;
	return max_u64(lead, FIRST_LEAD_NS) + 2 * probes->removing_took_ns;
}

/*
 * Whether the trainer is paying for probes while no window comes nearer. An epoch or another phase
 * comes without notice, so waiting for one is no waste.
 */
static bool probes_are_wasted(const struct windows *windows, uint64_t now_ns, uint64_t hits)
{
	uint64_t usual_ns = pace_percentile(&windows->pace.all, 50);
	uint64_t since_ns =
		windows->role.is_aside ? windows->counted_end.time_ns : windows->last.time_ns;
	bool is_waiting = windows->options.evaluates || windows->options.epoch_limit;

	if (hits <= MAX_IDLE_HITS || (is_waiting && windows->last.time_ns))
		return false;
	return !since_ns ||
	       (usual_ns && now_ns - min_u64(now_ns, since_ns) > PATIENCE_FACTOR * usual_ns);
}

bool windows_want_operators(const struct windows *windows, uint64_t now_ns, uint64_t hits)
{
	uint64_t elapsed_ns = now_ns - min_u64(now_ns, windows->last.time_ns);

	if (windows->done || windows->stalled)
		return false;
	if (windows->open || is_timed(windows))
		return windows->open || (!awaits_phase(windows) &&
					 now_ns + START_LEAD_NS >= windows->options.start_ns);
	if (windows->queue.count >= MAX_QUEUED || probes_are_wasted(windows, now_ns, hits))
		return false;
	if (windows->begun >= windows->first_active)
		return true; /* the next step is the window's first */
	if (windows->options.from_start && windows->cycle == 0 &&
	    windows->first_active <= ARMED_FROM_START_STEPS)
		return true;

	if (!windows->begun && (awaits_phase(windows) || windows->options.epoch_limit))
		return false; /* there is no telling how far off it is */

	uint64_t step_ns = pace_quick_step_ns(&windows->pace);

	return step_ns && (double)(windows->first_active - windows->begun + 1) * (double)step_ns <
				  (double)(lead_ns(windows->probes) + min_u64(elapsed_ns, step_ns));
}

bool windows_are_finishing(const struct windows *windows, uint64_t now_ns)
{
	const struct schedule *schedule = &windows->options.schedule;

	if (!windows->queue.count || is_timed(windows) ||
	    (windows->open && windows->role.is_aside) ||
	    schedule_has_cycle(schedule, windows->cycle + windows->open))
		return false;

	const struct recording *last = *vec_last(&windows->queue);
	uint64_t end_ns = windows->open ? windows->last.time_ns +
						  (schedule->active - last->counted_steps) *
							  pace_percentile(&windows->pace.all, 50)
					: last->end.time_ns;

	return now_ns + FINISHING_BEFORE_NS > end_ns && now_ns < end_ns + FINISHING_AFTER_NS;
}

static bool is_worth_holding(const struct windows *windows, uint64_t now_ns, bool rule_settled)
{
	const struct recording *recording = windows->queue.items[0];
	uint64_t held_ns = now_ns - min_u64(now_ns, recording->end.time_ns);

	if (!rule_settled && !is_timed(windows) && held_ns < HOLD_FOR_RULE_NS)
		return true;
	return recording->steps.count && windows->pace.undisturbed.added < BASELINE_STEPS &&
	       held_ns < HOLD_FOR_BASELINE_NS &&
	       pace_quick_step_ns(&windows->pace) < HOLD_FOR_BASELINE_NS / (BASELINE_STEPS + 1) &&
	       !windows_want_operators(windows, now_ns, 0);
}

struct recording *windows_take(struct windows *windows, uint64_t now_ns, bool rule_settled,
			       bool hurry)
{
	if (windows->queue.count <= windows->open || windows->queue.items[0]->gpu.is_pending ||
	    (!hurry && is_worth_holding(windows, now_ns, rule_settled)))
		return NULL;

	struct recording *recording = windows->queue.items[0];

	vec_remove(&windows->queue, 0);
	recording->unrecorded_steps = pace_count(pace_baseline(&windows->pace));
	recording->unrecorded_step_ns = pace_percentile(pace_baseline(&windows->pace), 50);
	recording->unrecorded_spread_ns = pace_percentile(pace_baseline(&windows->pace), 75) -
					  pace_percentile(pace_baseline(&windows->pace), 25);
	return recording;
}
