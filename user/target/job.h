/* Who a process is within its job, by its process group and its environment. */
#pragma once

#include "target/environment.h"

/* The name that torch gives a DataLoader's worker in recent releases, and the function that it
 * runs. */
#define WORKER_NAME "pt_data_worker"
#define WORKER_FUNCTION "_worker_loop"

/* The least certain comes first. */
enum rank_source {
	RANK_UNKNOWN,
	RANK_FROM_SCHEDULER, /* a task of Slurm's or Open MPI's may start several ranks itself */
	RANK_FROM_VARIABLE,
	RANK_FROM_GROUP,
};

struct job {
	pid_t pid;
	long rank, world_size; /* -1 if unknown */
	enum rank_source source;
	char *init_method; /* of its process group, or NULL */
	struct environment environment;
	char *interpreter; /* sys.executable, or NULL */
	bool is_alone;	   /* it is known to have no peers, and so counts as rank 0 */
	bool is_worker;	   /* of a DataLoader, which has no rank whatever it inherited */
	bool is_spawner;   /* it is waiting in torch.multiprocessing.spawn */
};

void job_read(struct job *job, const struct process *process);
void job_free(struct job *job);

/* NULL if it is unset or empty. */
const char *job_getenv(const struct job *job, const char *variable);

/* -1 unless it is a count. */
long job_count(const struct job *job, const char *variable);

/* The scheduler's or the launcher's, or NULL. */
const char *job_id(const struct job *job);

/* The rank to show, where a trainer alone is rank 0; -1 if it is unknown. */
static inline long job_shown_rank(const struct job *job)
{
	return job->is_alone ? 0 : job->rank;
}

/* Whether they are two ranks of one job. */
bool job_is_shared(const struct job *a, const struct job *b);
