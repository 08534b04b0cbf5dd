#include "analysis/loaders.h"

#include "analysis/tally.h"

/* A worker that runs so many times less than the busiest is another loader's. */
#define IDLE_FACTOR 20

/* Of a worker's main thread, in the counted steps; but for the end of its track. */
struct worker_times {
	uint64_t known_ns, running_ns, runnable_ns, held_ns, end_ns;
};

/* Where a stretch shows a thread at work, and for how long; waits for more work do not count. */
static void weigh_work(struct map *lines, const struct stretch *stretch)
{
	if (stretch->kind == STRETCH_SAMPLE)
		line_weights_add(lines, stretch->line, SPOT_PERIOD_NS);
	else if (stretch->kind == STRETCH_BLOCKED &&
		 (stretch->wait == WAIT_DISK || stretch->wait == WAIT_PIPE ||
		  stretch->wait == WAIT_SLEEP))
		line_weights_add(lines, stretch->line, stretch->end_ns - stretch->begin_ns);
}

/*
 * The fetch that finds a loader empty waits for its workers to end, and the next for new ones to
 * start. A track's beginning would prove nothing: that of an idle worker begins late too.
 */
static bool restarts_dominate(const struct activity *activity, const struct worker_times *workers,
			      size_t count)
{
	const intervals *fetches = &activity->layers[LAYER_DATA];
	cleanup_free bool *is_at_restart = xcalloc(fetches->count + 1, sizeof(bool));
	uint64_t all_ns = 0, restart_ns = 0;

	for (const struct worker_times *own = workers; own < workers + count; own++) {
		size_t at = own->end_ns ? intervals_find(fetches, own->end_ns) : fetches->count;

		if (at < fetches->count && fetches->items[at].begin_ns <= own->end_ns)
			is_at_restart[at] = is_at_restart[at + 1] = true;
	}
	vec_for_each (fetch, fetches) {
		const struct step *step = timeline_step_at(activity->timeline, fetch->begin_ns);
		uint64_t ns = step && step->is_aside ? 0 : fetch->end_ns - fetch->begin_ns;

		all_ns += ns;
		restart_ns += is_at_restart[fetch - fetches->items] ? ns : 0;
	}
	return restart_ns > all_ns / 2;
}

/* Or the window, if it has none. */
static intervals counted_steps(const struct recording *recording)
{
	intervals counted = {0};

	vec_for_each (step, &recording->steps) {
		if (step_is_measured(step))
			intervals_add(&counted, (struct interval){.begin_ns = step->begin_ns,
								  .end_ns = step->end_ns});
	}
	if (!counted.count)
		vec_push(&counted, (struct interval){.begin_ns = recording->begin.time_ns,
						     .end_ns = recording->end.time_ns});
	return counted;
}

static void add_state(struct worker_times *times, const struct stretch *stretch, uint64_t ns)
{
	times->end_ns = max_u64(times->end_ns, stretch->end_ns);
	times->known_ns += ns;
	if (stretch->kind == STRETCH_RUNNING)
		times->running_ns += ns;
	else if (stretch->kind == STRETCH_BEHIND_PROFBPF)
		times->held_ns += ns;
	else if (stretch->kind != STRETCH_BLOCKED)
		times->runnable_ns += ns;
}

static void sum_up(struct loaders *loaders, const struct worker_times *workers, size_t count,
		   uint64_t window_ns)
{
	struct worker_times all = {0};
	uint64_t most_ns = 0, busy = 0;

	for (size_t i = 0; i < count; i++)
		most_ns = max_u64(most_ns, workers[i].running_ns);
	for (const struct worker_times *own = workers; own < workers + count; own++) {
		if (!own->known_ns || own->running_ns < most_ns / IDLE_FACTOR)
			continue;
		busy++;
		all.known_ns += own->known_ns;
		all.running_ns += own->running_ns;
		all.runnable_ns += own->runnable_ns;
		all.held_ns += own->held_ns;
	}

	uint64_t free_ns = max_u64(all.known_ns - all.held_ns, 1);

	/* Each epoch may have new ones. */
	loaders->workers = (unsigned)min_u64(busy, all.known_ns / max_u64(window_ns, 1) + 1);
	loaders->cpu_percent = (unsigned)(100 * all.running_ns / free_ns);
	loaders->runnable_percent = (unsigned)(100 * all.runnable_ns / free_ns);
}

struct loaders loaders_measure(const struct activity *activity)
{
	const struct recording *recording = activity->timeline->recording;
	size_t count = recording->workers.count;
	cleanup_free struct worker_times *workers = xcalloc(count + 1, sizeof(*workers));
	cleanup(map_free) struct map lines = {0};
	intervals counted = counted_steps(recording);

	vec_for_each (stretch, &activity->timeline->tracks.stretches) {
		const struct worker_thread *worker = recording_worker(recording, stretch->tid);
		bool is_worker = worker && (uint32_t)worker->pid == stretch->tid;

		if (!is_worker && !map_find(&activity->fetchers, stretch->tid + UINT64_C(1)))
			continue;
		weigh_work(&lines, stretch);
		if (is_worker && stretch->kind <= STRETCH_BLOCKED)
			add_state(&workers[worker - recording->workers.items], stretch,
				  intervals_within(&counted, stretch->begin_ns, stretch->end_ns));
	}

	struct loaders loaders = {.line = line_weights_top(&lines),
				  .restarts_dominate = restarts_dominate(activity, workers, count)};

	sum_up(&loaders, workers, count, intervals_total(&counted));
	vec_free(&counted);
	return loaders;
}
