#include "analysis/tally.h"

/* A stretch of time in which no layer changes: the interval of each, or NULL. */
struct slice {
	const struct interval *in[LAYER_COUNT];
	const struct stretch *state;
	const struct stretch *acting;	  /* that, or autograd's while the loop waits for it */
	const struct interval *next_work; /* of the GPU, or NULL */
	bool before_gpu;		  /* it may be running work from before the window */
};

void tally_deinit(struct tally *tally)
{
	for (int part = 0; part < PART_COUNT; part++)
		map_free(&tally->part_lines[part]);
	for (int cause = 0; cause <= CAUSE_COUNT; cause++)
		map_free(&tally->cause_lines[cause]);
	map_free(&tally->holders);
	map_free(&tally->launch_lines);
	map_free(&tally->unexplained_lines);
}

const char *part_name(enum part part)
{
	static const char *const NAMES[] = {"data",	 "forward",	  "backward",
					    "optimizer", "communication", "other"};

	return NAMES[part];
}

void line_weights_add(struct map *weights, uint32_t line, uint64_t weight)
{
	if (line)
		*map_at(weights, line) += weight;
}

uint32_t line_weights_top(const struct map *weights)
{
	return (uint32_t)map_largest(weights);
}

static bool is_blocked(const struct stretch *state)
{
	return state && state->kind == STRETCH_BLOCKED;
}

static bool waits_for(const struct stretch *state, enum wait_kind wait)
{
	return is_blocked(state) && state->wait == wait;
}

static bool awaits_held_worker(const struct slice *slice)
{
	return slice->in[LAYER_DATA] && slice->in[LAYER_HELD_WORKER] &&
	       (waits_for(slice->state, WAIT_PIPE) || waits_for(slice->state, WAIT_POLL) ||
		waits_for(slice->state, WAIT_LOCK));
}

static bool is_behind_profbpf(const struct slice *slice)
{
	return awaits_held_worker(slice) ||
	       (slice->acting && slice->acting->kind == STRETCH_BEHIND_PROFBPF);
}

static enum part part_of(const struct activity *activity, const struct slice *slice)
{
	const struct interval *const *in = slice->in;
	bool on_lock = waits_for(slice->state, WAIT_LOCK);

	/* A queue that a prefetching thread fills. */
	if (in[LAYER_DATA] ||
	    (on_lock && map_find(&activity->fetchers, slice->state->waker + UINT64_C(1))))
		return PART_DATA;
	if (in[LAYER_COMMUNICATION] || (in[LAYER_GLOO] && on_lock))
		return PART_COMMUNICATION;
	if (in[LAYER_OPTIMIZER])
		return PART_OPTIMIZER;
	if (in[LAYER_BACKWARD])
		return PART_BACKWARD;
	if (in[LAYER_FORWARD])
		return PART_FORWARD;
	return in[LAYER_GLOO] && !slice->state ? PART_COMMUNICATION : PART_OTHER;
}

static enum cause host_cause_of(const struct slice *slice, enum part part)
{
	enum stretch_kind kind = slice->acting ? slice->acting->kind : STRETCH_RUNNING;

	if (kind == STRETCH_THROTTLED || is_behind_profbpf(slice))
		return kind == STRETCH_THROTTLED ? CAUSE_THROTTLED : CAUSE_NONE;
	if (slice->in[LAYER_COMPILE])
		return CAUSE_RECOMPILE;
	if (slice->in[LAYER_OWN_GC] ||
	    (slice->in[LAYER_ANY_GC] && waits_for(slice->acting, WAIT_GIL)))
		return CAUSE_GC;
	if (waits_for(slice->acting, WAIT_GIL))
		return CAUSE_GIL;
	if (kind == STRETCH_RUNNABLE)
		return CAUSE_CONTENTION;
	if (waits_for(slice->acting, WAIT_DISK))
		return CAUSE_IO;
	if (part == PART_DATA || part == PART_COMMUNICATION)
		return part == PART_DATA ? CAUSE_DATA : CAUSE_STRAGGLER;
	/* The CUDA driver polls while it waits for a GPU, so a poll is not taken for input. */
	return waits_for(slice->acting, WAIT_PIPE) ? CAUSE_IO : CAUSE_NONE;
}

/* While a GPU has work, nothing that the host does is lost. */
static enum cause cause_of(const struct activity *activity, const struct slice *slice,
			   enum part part)
{
	enum cause cause = host_cause_of(slice, part);

	if (!activity->layers[LAYER_GPU].count)
		return cause;
	if (slice->in[LAYER_GPU])
		return slice->in[LAYER_GPU_COLLECTIVE] && !slice->in[LAYER_GPU_COMPUTE]
			       ? CAUSE_STRAGGLER
			       : CAUSE_NONE;
	if (cause == CAUSE_STRAGGLER && !slice->in[LAYER_GLOO])
		cause = CAUSE_NONE;
	if (cause != CAUSE_NONE || is_behind_profbpf(slice))
		return cause;
	if (slice->in[LAYER_DRAINED])
		return CAUSE_SYNC;
	if (slice->before_gpu || slice->in[LAYER_LONG_CALL])
		return CAUSE_NONE;
	return part == PART_OTHER && activity->operators ? CAUSE_NONE : CAUSE_LAUNCH;
}

/* 0 where samples tell it. */
static uint32_t line_of(const struct slice *slice, enum cause cause)
{
	switch (cause) {
	case CAUSE_RECOMPILE:
		return slice->in[LAYER_COMPILE]->line;
	case CAUSE_GC:
		return slice->in[LAYER_OWN_GC] ? slice->in[LAYER_OWN_GC]->line
					       : slice->in[LAYER_ANY_GC]->line;
	case CAUSE_SYNC:
		return slice->in[LAYER_DRAINED]->line;
	default:
		if (is_blocked(slice->acting) && slice->acting->line)
			return slice->acting->line;
		return is_blocked(slice->state) ? slice->state->line : 0;
	}
}

/* The operator that the host is long in, or else whoever launches next. */
static uint32_t launching_line(const struct slice *slice)
{
	const struct interval *holder =
		slice->in[LAYER_LONG_OPERATOR] ? slice->in[LAYER_LONG_OPERATOR] : slice->next_work;

	return holder ? holder->line : 0;
}

static void add_gpu(struct tally *tally, const struct slice *slice, enum part part, uint64_t ns)
{
	tally->compute_ns += slice->in[LAYER_GPU_COMPUTE] ? ns : 0;
	if (slice->in[LAYER_GPU_COLLECTIVE] && slice->in[LAYER_GPU_COMPUTE])
		tally->overlap_ns += ns;
	if (!slice->in[LAYER_GPU])
		tally->idle_ns[part == PART_DATA	  ? IDLE_DATA
			       : slice->in[LAYER_DRAINED] ? IDLE_SYNC
							  : IDLE_HOST] += ns;
}

static void add_unexplained(struct tally *tally, const struct slice *slice, enum part part,
			    uint64_t ns, const struct interval *samples, size_t sample_count)
{
	const struct interval *call = slice->in[LAYER_LONG_CALL];

	if (slice->in[LAYER_GPU] || is_behind_profbpf(slice) ||
	    (part != PART_OTHER && !call && !waits_for(slice->acting, WAIT_SLEEP)))
		return;
	tally->unexplained_ns += ns;
	line_weights_add(&tally->unexplained_lines, call ? call->line : line_of(slice, CAUSE_NONE),
			 ns);
	for (size_t i = 0; i < sample_count && !call; i++)
		line_weights_add(&tally->unexplained_lines, samples[i].line, SPOT_PERIOD_NS);
}

static void add_slice(struct tally *tally, const struct activity *activity,
		      const struct slice *slice, uint64_t ns, const struct interval *samples,
		      size_t sample_count)
{
	enum part part = part_of(activity, slice);
	enum cause cause = cause_of(activity, slice, part);
	const struct stretch *state = slice->state;

	tally->times.parts_ns[part] += ns;
	tally->times.causes_ns[cause] += ns;
	add_gpu(tally, slice, part, ns);
	if (cause == CAUSE_LAUNCH)
		line_weights_add(&tally->launch_lines, launching_line(slice), ns);
	if (cause == CAUSE_NONE)
		add_unexplained(tally, slice, part, ns, samples, sample_count);
	line_weights_add(&tally->cause_lines[cause], line_of(slice, cause), ns);
	for (size_t i = 0; i < sample_count; i++) {
		line_weights_add(&tally->part_lines[part], samples[i].line, SPOT_PERIOD_NS);
		if (!line_of(slice, cause))
			line_weights_add(&tally->cause_lines[cause], samples[i].line,
					 SPOT_PERIOD_NS);
	}
	if (!state)
		return;
	tally->states_ns[part][is_blocked(state)		? BLOCKED
			       : state->kind == STRETCH_RUNNING ? ON_CPU
								: RUNNABLE] += ns;
	tally->behind_profbpf_ns +=
		state->kind == STRETCH_BEHIND_PROFBPF || awaits_held_worker(slice) ? ns : 0;
	line_weights_add(&tally->part_lines[part], state->line, ns);
	if (cause == CAUSE_GIL)
		line_weights_add(&tally->holders, slice->acting->waker, ns);
}

static const struct stretch *stretch_of(const struct activity *activity, const struct interval *in)
{
	return in ? &activity->timeline->tracks.stretches.items[in->index] : NULL;
}

/* Returns where the slice ends, at `end_ns` or before. */
static uint64_t find_slice(const struct activity *activity, size_t *cursors, uint64_t now_ns,
			   uint64_t end_ns, struct slice *slice)
{
	for (int layer = 0; layer < LAYER_COUNT; layer++) {
		const intervals *list = &activity->layers[layer];
		size_t *at = &cursors[layer];

		while (*at < list->count && list->items[*at].end_ns <= now_ns)
			++*at;

		const struct interval *next = *at < list->count ? &list->items[*at] : NULL;

		slice->in[layer] = next && next->begin_ns <= now_ns ? next : NULL;
		if (next)
			end_ns = min_u64(end_ns, slice->in[layer] ? next->end_ns : next->begin_ns);
	}

	const intervals *busy = &activity->layers[LAYER_GPU];

	slice->state = slice->acting = stretch_of(activity, slice->in[LAYER_STATE]);
	if (slice->in[LAYER_BACKWARD] && slice->in[LAYER_ENGINE_STATE] &&
	    waits_for(slice->state, WAIT_LOCK))
		slice->acting = stretch_of(activity, slice->in[LAYER_ENGINE_STATE]);
	slice->next_work =
		cursors[LAYER_GPU] < busy->count ? &busy->items[cursors[LAYER_GPU]] : NULL;
	slice->before_gpu = !cursors[LAYER_GPU];
	return end_ns;
}

struct step_times tally_add(struct tally *tally, const struct activity *activity, uint64_t begin_ns,
			    uint64_t end_ns)
{
	const intervals *samples = &activity->samples;
	struct step_times before = tally->times, own;
	size_t cursors[LAYER_COUNT], sample = intervals_find(samples, begin_ns);

	for (int layer = 0; layer < LAYER_COUNT; layer++)
		cursors[layer] = intervals_find(&activity->layers[layer], begin_ns);
	for (uint64_t now_ns = begin_ns, next_ns; now_ns < end_ns; now_ns = next_ns) {
		struct slice slice;
		size_t first = sample;

		next_ns = find_slice(activity, cursors, now_ns, end_ns, &slice);
		while (sample < samples->count && samples->items[sample].begin_ns < next_ns)
			sample++;
		add_slice(tally, activity, &slice, next_ns - now_ns,
			  sample > first ? &samples->items[first] : NULL, sample - first);
	}
	for (int part = 0; part < PART_COUNT; part++)
		own.parts_ns[part] = tally->times.parts_ns[part] - before.parts_ns[part];
	for (int cause = 0; cause <= CAUSE_COUNT; cause++)
		own.causes_ns[cause] = tally->times.causes_ns[cause] - before.causes_ns[cause];
	return own;
}
