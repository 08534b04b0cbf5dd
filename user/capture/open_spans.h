/*
 * The labels and backward passes that are under way. Their beginnings and ends go to the step
 * finder as they come; the spool gets each as one record when it ends, so that a span which began
 * before the window still has its name and its true beginning.
 */
#pragma once

#include "base/map.h"
#include "capture/spool.h"
#include "capture/steps.h"

struct open_span {
	uint64_t key; /* a label's object, or the stack pointer at backward's entry */
	uint64_t begin_ns;
	char *name; /* NULL for backward */
	uint32_t tid;
	uint16_t name_length;
	uint8_t kind;
	uint8_t outcome; /* enum fetch_outcome */
};

/* An outermost one. Ranks meet in these; `end_ns` is NEVER while it runs. */
struct backward_pass {
	uint64_t begin_ns, end_ns;
	bool is_updated; /* an optimizer stepped before the next began */
};

#define KEPT_PASSES 64

struct open_spans {
	struct steps *steps;
	struct spool *spool;
	bool spooling;
	uint64_t abandoned_ns;
	uint64_t lead_in_offset; /* of the latest stack that a marker sent ahead of itself */
	uint32_t lead_in_tid;
	struct map sites;      /* by thread: the stack that came ahead of its next fetch or seed */
	struct map iterators;  /* likewise, the loader's iterator in that stack */
	uint32_t latest_fetch; /* its stack */
	bool lacks_sites;      /* for good, so that every seed must pass for a DataLoader's */
	struct loop_site latest_site;
	const struct stack_table *stacks;
	VEC(struct backward_pass) passes; /* the latest */
	VEC(struct open_span) list;	  /* oldest first */
};

void open_spans_deinit(struct open_spans *spans);

/* Whether two addresses can only be in the same label's object. */
bool label_objects_match(uint64_t a, uint64_t b);

/* Marks a name that was cut. The caller frees it. */
char *label_copy_name(const char *text, size_t length, bool was_cut, uint16_t *ret_length);

void open_spans_begin_label(struct open_spans *spans, const struct rec_label *label);
bool open_spans_has_label(const struct open_spans *spans, uint64_t object);

/* Returns false if no such label is open. It may end on another thread than it began on. */
bool open_spans_end_label(struct open_spans *spans, uint64_t object, uint64_t time_ns,
			  enum fetch_outcome outcome);

void open_spans_note_site(struct open_spans *spans, uint32_t tid, uint32_t call,
			  struct loop_objects objects);

/* For the roles of backward, the seed, the chosen function and a C++ handler. */
void open_spans_follow(struct open_spans *spans, const struct rec_marker *marker);

/* Markers were lost between the two times, so no later end can be matched with what is open. */
void open_spans_abandon(struct open_spans *spans, uint64_t last_good_ns, uint64_t now_ns);
void open_spans_abandon_labels(struct open_spans *spans, uint64_t last_good_ns);

/* Spools what is open, for this window alone. */
void open_spans_snapshot(const struct open_spans *spans, const struct recording *recording);
