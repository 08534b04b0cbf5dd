/*
 * Profiles one process. Nothing here blocks, so one loop can drive many captures: poll each at
 * least every CAPTURE_POLL_MS, and sooner when `wake` is written or a child exits.
 */
#pragma once

#include "capture/cohort.h"
#include "capture/inject_mode.h"
#include "capture/kernel.h"
#include "capture/placing_budget.h"
#include "capture/steps.h"
#include "capture/windows.h"
#include "target/job.h"

#define CAPTURE_POLL_MS 10

struct capture_options {
	struct window_options windows;
	uint64_t max_window_bytes; /* in the spools */
	struct step_choice step;
	struct content content;
	enum inject_mode inject;
	enum uprobe_method method;     /* from kernel_choose_uprobes() */
	int wake;		       /* an eventfd */
	struct placing_budget *budget; /* one for all captures that run together */
};

struct capture;

/* Takes over the process, also when it fails. `cohort` is NULL for one alone. Reports a failure. */
int capture_start(struct process *process, const struct job *job,
		  const struct capture_options *options, struct cohort *cohort,
		  struct capture **ret);
void capture_destroy(struct capture **capture);

void capture_poll(struct capture *capture);

/* For the moments in which the user or the trainer waits on each poll. */
#define CAPTURE_PROMPT_POLL_MS 1

bool capture_wants_prompt_poll(const struct capture *capture);

/* Ends it early. A window that is open becomes a partial recording, for `reason`. */
void capture_stop(struct capture *capture, const char *reason);

/* Ends it with no recording, and without a word. */
void capture_cancel(struct capture *capture);

/* Whether it has seen a step, or opened a window. */
bool capture_has_begun(const struct capture *capture);
const struct process *capture_process(const struct capture *capture);

/* The records of the windows that have not been taken: so many bytes, from `offset` in the file. */
struct backlog {
	int spool;
	uint64_t offset, bytes;
};

struct backlog capture_backlog(const struct capture *capture);

/* Whether a window has closed and has not been taken. */
bool capture_has_recording(const struct capture *capture);

/*
 * Claims the memory for writing the next recording. Returns a descriptor that holds the claim, or
 * -EDQUOT if it does not fit beside the others that are being written.
 */
int capture_claim_rendering(const struct capture *capture);

/* The next finished recording, or NULL. Give each back, in order, before destroying the capture. */
struct recording *capture_take(struct capture *capture);
void capture_give_back(struct capture *capture, struct recording **recording);

/* Whether every recording was taken and every probe is gone. */
bool capture_is_over(const struct capture *capture);
