/* The parts that all of a Chrome trace's events share. Each key comes with the comma before it. */
#pragma once

#include "base/text.h"
#include "timeline/timeline.h"

struct chrome_events {
	FILE *out;
	const struct timeline *timeline;
	uint64_t base_ns; /* since the epoch */
};

/* A row of the viewer. */
struct track {
	int64_t pid, tid;
};

void chrome_events_init(struct chrome_events *events, FILE *out, const struct timeline *timeline);

static inline struct track chrome_thread(const struct chrome_events *events, uint32_t tid)
{
	return (struct track){events->timeline->recording->pid, tid};
}

/* There are millions of events, so their common parts are put together without printf. */
#define CHROME_PART_BYTES 256

/* `before`, `category` and a flow's name are short texts of our own. */
static inline char *chrome_put_number(char *to, const char *before, uint64_t number)
{
	return text_put_number(mempcpy(to, before, strlen(before)), number);
}

static inline void chrome_write_part(FILE *out, const char *part, const char *end)
{
	fwrite_unlocked(part, 1, (size_t)(end - part), out);
}

static inline void chrome_write_number(FILE *out, const char *before, uint64_t number)
{
	char part[CHROME_PART_BYTES];

	chrome_write_part(out, part, chrome_put_number(part, before, number));
}

void chrome_write_text(FILE *out, const char *before, const char *text);
void chrome_write_place(const struct chrome_events *events, struct track track, uint64_t time_ns);
void chrome_write_duration(const struct chrome_events *events, uint64_t begin_ns, uint64_t end_ns);

/* Leaves it open inside its arguments, at the first. */
void chrome_begin_span(const struct chrome_events *events, const char *category, uint32_t name,
		       struct track track, uint64_t begin_ns, uint64_t end_ns);

void chrome_write_flow(const struct chrome_events *events, const char *name, uint32_t id,
		       bool is_end, struct track track, uint64_t time_ns);

void chrome_name_process(const struct chrome_events *events, int64_t pid, const char *label,
			 int64_t order);
void chrome_name_track(const struct chrome_events *events, struct track track, const char *name);
