/* Finds where steps begin in a stream of markers. docs/steps.md gives the rules. */
#pragma once

#include "capture/loop_sites.h"
#include "capture/recording.h"

enum step_mode {
	STEP_AUTO,
	STEP_BATCH,
	STEP_OPTIMIZER,
	STEP_BACKWARD,
	STEP_LABEL,
	STEP_FUNCTION,
};

struct step_choice {
	enum step_mode mode;
	const char *name; /* of the label, where a final '*' matches any ending, or the function */
	unsigned phases;  /* a bit for each that counts; 0: training, or all if there is none */
	bool is_live;	  /* a better rule takes over at any time, and nothing is told again */
};

/* One bit each, so that a set of them says what a marker lies inside. */
enum marker_kind {
	MARKER_BATCH = 1 << 0,	/* a DataLoader's __next__ */
	MARKER_UPDATE = 1 << 1, /* an optimizer's step */
	MARKER_BACKWARD = 1 << 2,
	MARKER_CHOSEN = 1 << 3, /* the label of --step, or an instant for its function */
	MARKER_OTHER = 1 << 4,	/* any other label */
	MARKER_SEED = 1 << 5,	/* an instant */
};

struct marker_event {
	struct moment at;
	uint64_t begin_ns; /* of the span that begins or ends; 0 if before we attached */
	uint32_t tid;
	uint8_t kind;
	uint8_t inside; /* the kinds that are open around it on its thread */
	bool is_end;
	bool is_outlived;      /* by one of its kind that began inside it */
	uint8_t outcome;       /* of a fetch that ends */
	struct loop_site site; /* of one that begins */
};

struct steps_listener {
	/* One step ends and the next begins. `at` may lie in the past. */
	void (*boundary)(void *context, struct moment at, struct step_role role);
	/* The step that began last has turned out to be of this role. */
	void (*revise)(void *context, struct step_role role);
	/* A better rule was found: forget every boundary, as they are about to be told again. */
	void (*restart)(void *context);
	void *context;
	/* Whether the thread is gone. May be NULL. */
	bool (*has_ended)(void *context, uint32_t tid);
};

struct steps;

struct steps *steps_create(struct step_choice choice, struct steps_listener listener);
void steps_destroy(struct steps **steps);

enum marker_kind steps_classify(const struct steps *steps, const char *label, size_t length);
void steps_feed(struct steps *steps, const struct marker_event *event);

/* The trainer has not begun its loop yet, so under a rule that ends steps, one begins here. */
void steps_mark_start(struct steps *steps, struct moment at);

/* No more markers will come: tells a boundary that was waiting to be confirmed. */
void steps_flush(struct steps *steps);

/* Restarts the listener and tells every boundary again, unless they have been forgotten. */
void steps_replay(struct steps *steps);

/* Whether the next boundary may lie before the latest marker. */
bool steps_has_pending(const struct steps *steps);

/* Whether the rule can tell phases and epochs. */
bool steps_follow_fetches(const struct steps *steps);

/* Whether enough was seen to trust the rule. */
bool steps_settled(const struct steps *steps);

/* Keeps the present rule for good, if there is one. */
void steps_freeze(struct steps *steps);

/* The loop's thread has spent so long in all. */
struct step_totals {
	uint64_t data_ns, backward_ns;
};

struct step_totals steps_totals(const struct steps *steps);

/* Whether the labels of --step have overlapped, so that a step is not the time in one of them. */
bool steps_labels_overlap(const struct steps *steps);

/* Whether other threads than the loop's have made steps, which are not counted. */
bool steps_have_rivals(const struct steps *steps);

/* NULL while there is none. Valid until the steps are destroyed. */
const char *steps_rule(const struct steps *steps);
uint32_t steps_loop_thread(const struct steps *steps);
