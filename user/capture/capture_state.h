/* What capture.c, which runs a capture, shares with handover.c. */
#pragma once

#include "capture/agent/source.h"
#include "capture/capture.h"
#include "capture/details.h"
#include "capture/function_watch.h"
#include "capture/gpu/source.h"
#include "capture/progress.h"
#include "capture/recorder.h"
#include "capture/workers.h"

#define SCRATCH_FULL "the scratch directory (TMPDIR) could not take more"

struct capture {
	struct process process;
	struct probes probes;
	struct details details;
	struct recorder recorder;
	struct agent_source agent;
	struct gpu_source gpu;
	struct workers workers;
	struct function_watch function;
	struct cohort *cohort; /* or NULL */
	struct member member;
	struct steps *steps;
	struct windows windows;
	struct progress progress;

	struct probe_state window_probes; /* all that a window needs */
	struct probe_state no_operators;  /* stands for their source where there is none */
	enum inject_mode inject;
	uint64_t max_window_bytes;

	bool stopped, is_saving;
	uint64_t started_ns, resident_due_ns, room_due_ns;
};

/*
 * Says what narrowing has kept from a window, which must have closed just now. Returns
 * whether any of that has run.
 */
bool capture_note_unused(const struct capture *capture, struct recording *recording);

/* With no operators wanted it serves CUPTI alone, and collectives still come from probes. */
static inline bool capture_uses_agents_events(const struct capture *capture)
{
	return agent_source_is_used(&capture->agent) && !capture->details.content.without_operators;
}
