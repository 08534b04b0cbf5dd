/* Tells the user, on stderr, how a capture is getting on. */
#pragma once

#include "capture/steps.h"
#include "capture/windows.h"

struct progress {
	const struct process *process;
	const struct steps *steps;
	const struct windows *windows;

	const char *told_rule;
	uint64_t told_ns;
	enum step_action told_action;
	bool told_waiting, told_aside, told_fallback, told_stall, told_dump, told_timed;
};

void progress_step(struct progress *progress, uint64_t number, enum step_action action);
void progress_tick(struct progress *progress, uint64_t now_ns);
