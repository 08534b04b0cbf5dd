#include "capture/recording.h"

#include <inttypes.h>

void recording_free(struct recording **recording)
{
	if (!*recording)
		return;
	vec_free(&(*recording)->steps);
	vec_free(&(*recording)->numbered_collectives);
	vec_free(&(*recording)->threads);
	vec_free(&(*recording)->workers);
	vec_free(&(*recording)->gpu.clock);
	free((*recording)->step_rule);
	messages_free(&(*recording)->not_measured);
	messages_free(&(*recording)->warnings);
	free(*recording);
	*recording = NULL;
}

void recording_settle_threads(struct recording *recording, uint32_t otherwise)
{
	vec_for_each (step, &recording->steps) {
		step->tid = step->tid ? step->tid : otherwise;
		recording->loop_moves |= step->tid != recording->steps.items->tid;
	}
	recording->loop_tid = recording->steps.count ? recording->steps.items->tid : otherwise;
}

const struct step *recording_next_step(const struct recording *recording, uint64_t time_ns)
{
	size_t low = 0, high = recording->steps.count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (recording->steps.items[middle].end_ns <= time_ns)
			low = middle + 1;
		else
			high = middle;
	}
	return low < recording->steps.count ? &recording->steps.items[low] : NULL;
}

uint64_t *recording_step_durations(const struct recording *recording, size_t *count)
{
	uint64_t *durations = xcalloc(recording->steps.count, sizeof(*durations));

	*count = 0;
	vec_for_each (step, &recording->steps) {
		if (step_is_measured(step))
			durations[(*count)++] = step_duration_ns(step);
	}
	return durations;
}

const struct worker_thread *recording_worker(const struct recording *recording, uint32_t tid)
{
	vec_for_each (thread, &recording->workers) {
		if (thread->tid == tid)
			return thread;
	}
	return NULL;
}

char *step_describe(const struct step *step)
{
	return xasprintf("%s%sstep %" PRIu64, step->is_aside ? phase_name(step->phase) : "",
			 step->is_aside ? " " : "", step->number);
}

size_t recording_descriptors(const struct recording *recording, int ret[RECORDING_DESCRIPTORS])
{
	const struct kernel_libraries *libraries = recording->gpu.kernel_libraries;
	size_t count = 0;

	ret[count++] = recording->spool;
	if (recording->gpu.catalog)
		ret[count++] = recording->gpu.spool;
	if (!libraries || !libraries->count)
		return count;
	ret[count++] = libraries->process->memory;
	for (size_t i = 0; i < libraries->count; i++)
		ret[count++] = libraries->list[i].fd;
	return count;
}
