/* The trainers of one `record`: which processes the pids stand for, and where their files go. */
#pragma once

#include "cli/saver.h"

struct target {
	struct process process; /* until the capture takes it */
	struct job job;
	struct destination run; /* its own W&B run, if it has one */
	struct cohort *cohort;	/* of the ranks of its job, or NULL */
	struct capture *capture;
	struct recording *saving;
	struct saver saver;
	bool wrote, failed;
};

/* A zeroed one is empty. */
struct targets {
	VEC(struct target) list; /* it does not move once they are chosen */
	VEC(struct cohort *) cohorts;
};

void targets_deinit(struct targets *targets);

/* Each of these reports a failure. This one adds the process, or the ranks of a launcher. */
int targets_add(struct targets *targets, pid_t pid);

/* Once they are added: refuses a pid that was given with a start time, and has another now. */
int targets_check_starts(const struct options *options);

/* Keeps those that --ranks asks for, and makes cohorts of them. */
int targets_choose(struct targets *targets, const struct options *options);

/* Sends each one's files to its W&B run, or to another rank's. -ENOENT, unreported, for no run. */
int targets_find_runs(struct targets *targets, const struct options *options);
