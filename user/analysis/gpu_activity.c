/* In LAYER_GPU, `line` and `index` are of the first work: who launched it, and how long before. */
#include "analysis/gpu_activity.h"

/* The others are those of torch's symmetric memory, and vLLM's. */
static bool is_collective(const char *kernel)
{
	return starts_with(kernel, "nccl") || starts_with(kernel, "rccl") ||
	       strstr(kernel, "_all_reduce_kernel") || strstr(kernel, "_all_gather_kernel") ||
	       strstr(kernel, "cross_device_reduce");
}

void gpu_activity_add(struct activity *activity, const struct span *span, const char *name,
		      uint32_t line)
{
	uint64_t queued_ns = span->origin_ns - min_u64(span->origin_ns, span->begin_ns);
	struct interval work = {span->origin_ns, span->device.end_ns, line,
				(uint32_t)min_u64(queued_ns, UINT32_MAX)};

	if (span->device.kind == GPU_SYNC)
		return;
	intervals_add(&activity->layers[LAYER_GPU], work);
	if (span->device.kind != GPU_KERNEL)
		return;
	if (span->device.details)
		activity->devices |= UINT64_C(1)
				     << timeline_details(activity->timeline, span)->device % 64;
	if (!is_collective(name)) {
		intervals_add(&activity->layers[LAYER_GPU_COMPUTE], work);
		return;
	}
	intervals_add(&activity->layers[LAYER_GPU_COLLECTIVE], work);
	if (!(span->flags & SPAN_EARLIER) && span->tid != NO_THREAD)
		vec_push(&activity->collectives,
			 (struct collective){span->begin_ns, work.begin_ns, work.end_ns});
}

/*
 * Had the host not waited, it would be ahead by that long, and each idle gap that follows would
 * come out of this lead. Leads are not added up, as CUDA's queue is not endless.
 */
void gpu_activity_find_drains(struct activity *activity)
{
	const intervals *busy = &activity->layers[LAYER_GPU], *waits = &activity->waits;
	uint64_t lead_ns = 0;
	uint32_t line = 0;

	intervals_merge(&activity->waits);
	for (size_t i = 1, wait = 0; i < busy->count; i++) {
		const struct interval *next = &busy->items[i];
		uint64_t idle_from_ns = next[-1].end_ns, idle_ns = next->begin_ns - idle_from_ns;

		for (; wait < waits->count && waits->items[wait].end_ns <= next->begin_ns; wait++) {
			uint64_t waited_ns = intervals_within(busy, waits->items[wait].begin_ns,
							      waits->items[wait].end_ns);

			line = waited_ns > lead_ns ? waits->items[wait].line : line;
			lead_ns = max_u64(lead_ns, waited_ns);
		}
		if (!lead_ns || next->index > idle_ns) /* or the work was queued in time */
			continue;
		idle_ns = min_u64(idle_ns, lead_ns);
		lead_ns -= idle_ns;
		vec_push(&activity->layers[LAYER_DRAINED],
			 (struct interval){idle_from_ns, idle_from_ns + idle_ns, .line = line});
	}
}
