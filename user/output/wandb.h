/*
 * A trainer's Weights & Biases run. W&B uploads only the files that it is told of, so the owner's
 * own client is run to tell the run's service of each. All of it happens with the owner's rights.
 */
#pragma once

#include "base/outdir.h"
#include "target/job.h"

/* A zeroed one is closed. It must not move. */
struct wandb_run {
	char *path; /* of the run's directory, as the trainer knows it */
	struct user owner;
	bool is_offline;

	/* To run its client. */
	struct job job;
	char *working_dir;
	bool is_contained; /* it sees other files than we do, so that cannot be done */
};

/* Opens the directory for traces too. Returns -ENOENT, and says nothing, if there is no run. */
int wandb_open(struct wandb_run *run, const struct process *process, struct outdir *dir);
void wandb_close(struct wandb_run *run);

/* In a child of the owner's. Replies with where the file is going, or prints how to send it. */
int wandb_upload(const struct wandb_run *run, const char *path, int reply);
