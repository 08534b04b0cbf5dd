/* The trainers of one `record`: which processes the pids stand for, and where their files go. */
#pragma once

#include "cli/saver.h"
#include "target/discovery.h"

struct target {
	struct process process; /* until the capture takes it */
	struct job job;
	uint64_t found_ns;
	struct destination run; /* its own W&B run, if it has one */
	struct cohort *cohort;	/* of the ranks of its job, or NULL */
	struct capture *capture;
	struct recording *saving;
	int claim; /* on the memory for saving it, or -1 */
	struct saver saver;
	bool wrote, failed;
};

struct found_trainer {
	pid_t pid;
	long rank;
};

/* A zeroed one is empty. */
struct targets {
	VEC(struct target) list; /* it does not move once they are chosen */
	VEC(struct cohort *) cohorts;
	pid_list roots;			 /* the pids that they were found from */
	VEC(struct found_trainer) found; /* all that those stood for, whatever --ranks has kept */
	bool may_grow;			 /* a root may yet start ranks, or join a process group */
};

void targets_deinit(struct targets *targets);

/* Each of these reports a failure. This one adds the process, or the ranks that it stands for. */
int targets_add(struct targets *targets, pid_t pid, const struct options *options);

/* Once they are added: refuses a pid that was given with a start time, and has another now. */
int targets_check_starts(const struct options *options);

/* Keeps those that --ranks asks for, and makes cohorts of them. */
int targets_choose(struct targets *targets, const struct options *options);

/* Whether the roots now stand for other trainers, or for ranks that were unknown before. */
bool targets_are_outdated(const struct targets *targets);

/* Reads its job again if it has no rank yet, as it may have joined a process group since. */
void target_learn_rank(struct target *target);

/* Forgets them all, and adds the roots again. */
int targets_renew(struct targets *targets, const struct options *options);

/* Sends each one's files to its W&B run, or to another rank's. -ENOENT, unreported, for no run. */
int targets_find_runs(struct targets *targets, const struct options *options);
