/*
 * The GPU's side of a capture: CUPTI where it may be used, and launch probes otherwise.
 *
 * That the driver is loaded says little, and starting CUPTI before the trainer has initialised
 * CUDA would do so in its place. So the launch probes stay in until a CUDA call has returned.
 */
#pragma once

#include "capture/agent/source.h"
#include "capture/gpu/launch_probes.h"
#include "capture/gpu/session.h"
#include "capture/inject_mode.h"
#include "capture/windows.h"

struct gpu_source {
	enum inject_mode inject;
	const struct agent_source *agent;
	const struct windows *windows;
	struct launch_probes launches;
	struct cupti_session cupti;

	struct probe_state state; /* of all that a window needs from here */
	bool is_watching;	  /* that waits for steps to pass */

	int claim;				 /* on the memory that CUPTI may take, or -1 */
	char *refusal;				 /* why there is no timeline */
	const char *risk;			 /* that --inject always has taken */
	uint64_t driver_since_ns, used_since_ns; /* 0 until then */
	uint64_t boundaries;			 /* since the second */
	bool is_enabled, uses_graphs, is_vetted;
};

/* `gpu` must be zeroed. What it is given must outlive it. */
void gpu_source_init(struct gpu_source *gpu, enum inject_mode inject, struct probes *probes,
		     const struct agent_source *agent, const struct windows *windows);
void gpu_source_deinit(struct gpu_source *gpu);

/* Returns true if no window should open before the next poll. */
bool gpu_source_follow(struct gpu_source *gpu, const struct rec_cuda *call);

static inline void gpu_source_boundary(struct gpu_source *gpu)
{
	gpu->boundaries += gpu->used_since_ns != 0;
}

bool gpu_source_needs_agent(const struct gpu_source *gpu);

enum gpu_demand {
	GPU_BETWEEN_WINDOWS,
	GPU_FOR_WINDOW,
	GPU_LEAVING,
	GPU_TRAINER_GONE,
};

/* Also finishes the closed recordings in the windows' queue, once their records have come. */
void gpu_source_poll(struct gpu_source *gpu, enum gpu_demand demand);

void gpu_source_close_window(struct gpu_source *gpu, struct recording *recording);

bool gpu_source_is_over(const struct gpu_source *gpu);
