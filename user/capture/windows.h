/*
 * Runs the schedule over step boundaries and the clock: says when operator probes are wanted, and
 * cuts recordings by timestamp. It touches neither the kernel nor the spool.
 */
#pragma once

#include "base/clock.h"
#include "capture/pace.h"
#include "capture/probe_set.h"
#include "capture/recording.h"
#include "capture/schedule.h"

#define FALLBACK_WINDOW_NS (3 * NS_PER_S)

struct window_options {
	struct schedule schedule;
	uint64_t duration_ns; /* if not 0, one window of this length replaces the schedule */
	uint64_t start_ns;    /* if not 0, when that window should begin */
	uint64_t step_timeout_ns;
	uint64_t step_limit, epoch_limit; /* if not 0, it all ends after so many */
	bool evaluates;	 /* the counted phase is not training, and a window ends with its pass */
	bool from_start; /* we launched the trainer, so its first step is still to come */
};

enum step_action {
	ACTION_WAIT,
	ACTION_WARMUP,
	ACTION_RECORD,
	ACTION_SAVE, /* record, and the cycle ends with this step */
	ACTION_DONE,
};

struct windows_listener {
	/* A step that counts began at or after the start. */
	void (*step)(void *context, uint64_t number, enum step_action action);
	/* The recording has its end. The listener sets `spool_end`. */
	void (*closed)(void *context, struct recording *recording);
	void *context;
};

/* Holds a rank's windows back until the others can record the same steps. */
struct window_gate {
	uint64_t below_cycle, from_step;
};

struct windows {
	struct window_options options;
	struct windows_listener listener;
	const struct probe_state *probes; /* of the operators; the owner keeps it current */
	const struct window_gate *gate;	  /* NULL for a trainer alone */
	struct pace pace;

	uint64_t origin_ns;	   /* steps count from here; NEVER until windows_start() */
	struct moment last;	   /* the latest boundary; time 0 for none */
	struct moment counted_end; /* of the latest step that the schedule counted */
	struct step current;
	struct step_role role;
	uint64_t begun; /* counted steps since the origin */
	uint64_t begun_of_phase[PHASE_COUNT], epochs;
	uint64_t cycle; /* that is being recorded or waited for */
	uint64_t first_active;
	bool open, done, stalled, fell_back;
	bool timed_out; /* a step, at some time */
	bool ending;	/* set by the owner: a last boundary may close a window, but opens none */
	VEC(struct recording *) queue; /* oldest first; the last one is `open` or all are closed */
	uint32_t made;
};

void windows_init(struct windows *windows, const struct window_options *options,
		  const struct probe_state *probes, struct windows_listener listener);
void windows_deinit(struct windows *windows);

/* Step 0 is the first that begins at or after `now_ns`. */
void windows_start(struct windows *windows, uint64_t now_ns);

/* See struct steps_listener. */
void windows_boundary(struct windows *windows, struct moment at, struct step_role role);
void windows_revise(struct windows *windows, struct step_role role);
void windows_restart(struct windows *windows);

/* Opens and closes time windows, and notices that steps do not come. */
void windows_tick(struct windows *windows, struct moment now);

/* Ends the schedule. Returns whether a window had begun: it is now partial, for `reason`. */
bool windows_cut(struct windows *windows, struct moment at, const char *reason);

/* Drops a time window that is open, so that it begins anew. Returns whether there was one. */
bool windows_drop_timed(struct windows *windows);

/* `hits`: operator hits since a counted step last began. */
bool windows_want_operators(const struct windows *windows, uint64_t now_ns, uint64_t hits);

/* Whether the last window is about to end, or has just ended and is held back. */
bool windows_are_finishing(const struct windows *windows, uint64_t now_ns);

/*
 * The oldest closed recording, which the caller now owns, or NULL. Unless `hurry`, it may be held
 * back briefly for the step rule to settle, or for unrecorded steps to compare it with. It is
 * always held for its GPU records.
 */
struct recording *windows_take(struct windows *windows, uint64_t now_ns, bool rule_settled,
			       bool hurry);
