#include "analysis/loaders.h"

#include "analysis/tally.h"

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
static bool restarts_dominate(const struct activity *activity, const struct map *ends)
{
	const intervals *fetches = &activity->layers[LAYER_DATA];
	cleanup_free bool *is_at_restart = xcalloc(fetches->count + 1, sizeof(bool));
	uint64_t all_ns = 0, restart_ns = 0;

	vec_for_each (worker, &activity->timeline->recording->workers) {
		const uint64_t *end_ns = map_find(ends, worker->tid);
		size_t at = end_ns ? intervals_find(fetches, *end_ns) : fetches->count;

		if (at < fetches->count && fetches->items[at].begin_ns <= *end_ns)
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

struct loaders loaders_measure(const struct activity *activity)
{
	const struct recording *recording = activity->timeline->recording;
	cleanup(map_free) struct map lines = {0}, ends = {0};
	uint64_t running_ns = 0, known_ns = 0,
		 window_ns = recording->end.time_ns - recording->begin.time_ns;

	vec_for_each (stretch, &activity->timeline->tracks.stretches) {
		const struct worker_thread *worker = recording_worker(recording, stretch->tid);
		bool is_worker = worker && (uint32_t)worker->pid == stretch->tid;

		if (!is_worker && !map_find(&activity->fetchers, stretch->tid + UINT64_C(1)))
			continue;
		weigh_work(&lines, stretch);
		if (is_worker && stretch->kind <= STRETCH_BLOCKED) {
			uint64_t *end_ns = map_at(&ends, stretch->tid),
				 ns = stretch->end_ns - stretch->begin_ns;

			*end_ns = max_u64(*end_ns, stretch->end_ns);
			known_ns += ns;
			running_ns += stretch->kind == STRETCH_RUNNING ? ns : 0;
		}
	}
	return (struct loaders){
		/* Each epoch may have new ones. */
		.workers = (unsigned)min_u64(ends.count, known_ns / max_u64(window_ns, 1) + 1),
		.cpu_percent = (unsigned)(100 * running_ns / max_u64(known_ns, 1)),
		.line = line_weights_top(&lines),
		.restarts_dominate = restarts_dominate(activity, &ends),
	};
}
