#include "output/chrome_tracks.h"

#include <inttypes.h>

static struct track track_of(struct chrome_events *events, const struct stretch *stretch,
			     struct map *named)
{
	static const char *const TITLES[] = {"state", "garbage collection", "compilation",
					     "samples"};
	unsigned row = stretch->kind <= STRETCH_BLOCKED ? 0 : stretch->kind - STRETCH_BLOCKED;
	struct track track = chrome_thread(events, stretch->tid + (row + 1) * TRACK_STRIDE);

	if (!(*map_at(named, (uint64_t)track.tid))++) {
		/* A worker with no operators has no thread in the trace that could say what it is.
		 */
		const struct worker_thread *worker =
			recording_worker(events->timeline->recording, stretch->tid);
		cleanup_free char *role =
			worker ? xasprintf(" " WORKER_TITLE "%d)", worker->pid) : NULL;
		cleanup_free char *title = xasprintf("thread %" PRIu32 ": %s%s", stretch->tid,
						     TITLES[row], role ? role : "");

		chrome_name_track(events, track, title);
	}
	return track;
}

static void write_stretch(struct chrome_events *events, const struct stretch *stretch,
			  struct track track)
{
	const char *line =
		stretch->line ? names_get(&events->timeline->names, stretch->line - 1)->text : NULL;
	cleanup_free char *name = stretch_name(stretch->kind, stretch->wait);
	bool is_sample = stretch->kind == STRETCH_SAMPLE;

	fprintf(chrome_stream(events),
		"{\"ph\": %s, \"cat\": \"" TRACK_CATEGORY "\", \"name\": \"%s\"",
		is_sample ? "\"i\", \"s\": \"t\"" : "\"X\"", name);
	chrome_write_place(events, track, stretch->begin_ns);
	if (!is_sample)
		chrome_write_duration(events, stretch->begin_ns, stretch->end_ns);

	FILE *out = chrome_stream(events);

	fprintf(out, ", \"args\": {\"Thread\": %" PRIu32, stretch->tid);
	if (line)
		text_write_json_after(out, ", \"Line\": ", line);
	if (stretch->waker)
		fprintf(out, ", \"%s\": %" PRIu32,
			stretch->wait == WAIT_GIL ? "Holder" : "Woken by", stretch->waker);
	fputs("}},\n", out);
}

void chrome_tracks_write(struct chrome_events *events)
{
	const struct tracks *tracks = &events->timeline->tracks;
	struct map named = {0};

	vec_for_each (stretch, &tracks->stretches)
		write_stretch(events, stretch, track_of(events, stretch, &named));
	map_free(&named);
	vec_for_each (level, &tracks->resident) {
		fputs("{\"ph\": \"C\", \"name\": \"" RESIDENT_NAME "\"", chrome_stream(events));
		chrome_write_place(
			events, chrome_thread(events, (uint32_t)events->timeline->recording->pid),
			level->time_ns);
		fprintf(chrome_stream(events), ", \"args\": {\"bytes\": %" PRIu64 "}},\n",
			level->bytes);
	}
}
