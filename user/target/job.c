#include "target/job.h"

#include <errno.h>

#include "target/process_group.h"
#include "target/python_objects.h"

static const struct {
	const char *rank, *size;
} SCHEDULERS[] = {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
		  {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};

static void read_rank_variables(struct job *job)
{
	job->rank = job_count(job, "RANK");
	job->world_size = job_count(job, "WORLD_SIZE");
	job->source = job->rank < 0 ? RANK_UNKNOWN : RANK_FROM_VARIABLE;
	for (size_t i = 0; i < ARRAY_SIZE(SCHEDULERS) && job->rank < 0; i++) {
		if (job_count(job, SCHEDULERS[i].size) > 1) {
			job->rank = job_count(job, SCHEDULERS[i].rank);
			job->world_size = job_count(job, SCHEDULERS[i].size);
			job->source = job->rank < 0 ? RANK_UNKNOWN : RANK_FROM_SCHEDULER;
		}
	}
}

static bool has_python_parent(const struct python *python)
{
	uint64_t parent = python_module_global(
		python, python_find_module(python, "multiprocessing.process"), "_parent_process");

	return parent && !python_has_type(python, parent, "NoneType");
}

/* The group wins over variables, which may have been meant for the process that started this one.
 */
static void read_python_state(struct job *job, const struct python *python)
{
	struct process_group group;

	job->is_worker |= python_find_running(python, WORKER_FUNCTION).check != 0;
	job->interpreter =
		python_module_text(python, python_find_module(python, "sys"), "executable");
	if (job->is_worker)
		return;

	int error = process_group_read(python, &group);

	job->init_method = group.init_method;
	if (!error && (group.size > 1 || job->rank < 0)) {
		job->rank = group.rank;
		job->world_size = group.size;
		job->source = RANK_FROM_GROUP;
		return;
	}
	/* A child of multiprocessing's inherits these from a job of one, and its siblings do too.
	 */
	if (job->source != RANK_UNKNOWN && job->world_size == 1 && has_python_parent(python)) {
		job->rank = job->world_size = -1;
		job->source = RANK_UNKNOWN;
	}
	job->is_spawner =
		python_is_in_function(python, "ProcessContext.join", "/multiprocessing/spawn.py");
	job->is_alone = error == -ENOENT && job->rank < 0 && job->world_size <= 1 &&
			job->environment.is_known && !has_python_parent(python);
}

void job_read(struct job *job, const struct process *process)
{
	cleanup(mappings_free) struct mappings mappings;
	cleanup_fd int memory = process_open_memory(process);
	struct process readable = *process;
	struct python python;

	readable.memory = memory;
	mappings_read(process, &mappings);
	*job = (struct job){.pid = process->pid,
			    .is_worker = strcmp(process->name, WORKER_NAME) == 0};
	environment_read(&job->environment, &readable, &mappings);
	read_rank_variables(job);
	if (!python_find(&python, &readable, &mappings))
		read_python_state(job, &python);
	if (job->is_worker) {
		job->rank = job->world_size = -1;
		job->source = RANK_UNKNOWN;
	}
}

void job_free(struct job *job)
{
	environment_free(&job->environment);
	free(job->init_method);
	free(job->interpreter);
	*job = (struct job){0};
}

const char *job_getenv(const struct job *job, const char *variable)
{
	return environment_get(&job->environment, variable);
}

long job_count(const struct job *job, const char *variable)
{
	const char *text = job_getenv(job, variable);
	char *end = NULL;
	long value = text ? strtol(text, &end, 10) : -1;

	return end && !*end && value >= 0 && value <= INT32_MAX ? value : -1;
}

const char *job_id(const struct job *job)
{
	const char *id = job_getenv(job, "SLURM_JOB_ID");

	return id ? id : job_getenv(job, "TORCHELASTIC_RUN_ID");
}

bool job_is_shared(const struct job *a, const struct job *b)
{
	static const char *const SHARED[] = {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID",
					     "SLURM_JOB_ID"};

	for (size_t i = 0; i < ARRAY_SIZE(SHARED); i++) {
		const char *first = job_getenv(a, SHARED[i]), *second = job_getenv(b, SHARED[i]);

		if (strcmp(first ? first : "", second ? second : "") != 0)
			return false;
	}
	if (a->init_method && b->init_method && strcmp(a->init_method, b->init_method) != 0)
		return false;
	return a->rank >= 0 && b->rank >= 0 && a->rank != b->rank && a->world_size == b->world_size;
}
