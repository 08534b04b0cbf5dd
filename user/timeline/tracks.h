/*
 * What lies beside a thread's spans and need not nest with them: its states, its pauses and the
 * samples of where it ran. They are few beside operators, so they are kept in memory.
 */
#pragma once

#include "capture/recording.h"
#include "target/waits.h"
#include "timeline/lines.h"

#define MAX_STRETCHES (1U << 21)

/* In a trace, each track is a thread of its own: no real one has an id this high. */
#define TRACK_STRIDE (1U << 22)
#define TRACK_CATEGORY "thread_state"

/* In the name of a thread or its track, before the pid. */
#define WORKER_TITLE "(DataLoader worker "
#define RESIDENT_NAME "Resident memory"

enum stretch_kind {
	STRETCH_RUNNING,
	STRETCH_RUNNABLE,
	STRETCH_BEHIND_PROFBPF, /* runnable, while profbpf had its CPU */
	STRETCH_THROTTLED,
	STRETCH_BLOCKED, /* the last of the states */
	STRETCH_GC,
	STRETCH_COMPILE,
	STRETCH_SAMPLE, /* an instant, which stands for SPOT_PERIOD_NS on a CPU */
	STRETCH_COUNT,
};

struct stretch {
	uint64_t begin_ns, end_ns;
	uint32_t tid;
	uint32_t line;	/* a name plus 1, or 0 */
	uint32_t waker; /* of a blocked one; for the GIL, its holder. 0 if not the trainer's */
	uint16_t kind, wait;
};

struct level {
	uint64_t time_ns, bytes;
};

typedef VEC(struct level) levels;

/* A zeroed one is empty. */
struct tracks {
	VEC(struct stretch) stretches;
	levels resident;
	bool is_cut; /* there were too many */
};

void tracks_deinit(struct tracks *tracks);
void tracks_add(struct tracks *tracks, struct stretch stretch);

/* As in a trace; a sample goes by its line. The caller frees it. */
char *stretch_name(enum stretch_kind kind, enum wait_kind wait);

/* Sets its kind and wait. Returns false for a name that is none of those. */
bool stretch_read_name(struct stretch *stretch, const char *name);

struct thread_track;

/* Makes them of a spool's records. Starts zeroed, but for the first three. */
struct track_builder {
	struct tracks *tracks;
	const struct recording *recording;
	struct lines lines;

	VEC(struct thread_track) threads;
	struct map thread_index;
	bool knows_collector; /* from its first record or a gap on, an end needs a beginning */
};

void track_builder_state(struct track_builder *builder, const struct spool_state *record);
void track_builder_stack(struct track_builder *builder, const struct spool_stack *record);

/* Ends all that is open, where records were lost. */
void track_builder_cut(struct track_builder *builder, uint64_t time_ns);

/* Frees it too. */
void track_builder_finish(struct track_builder *builder);
