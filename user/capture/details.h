/*
 * Sets up shapes, memory and stacks for one target. Each depends on a layout that is checked in
 * the running process; where a check fails, that option alone goes off, with a message.
 */
#pragma once

#include "capture/probes.h"
#include "capture/recording.h"
#include "capture/sampler.h"
#include "capture/stack_reader.h"

/* Starts zeroed, but for `content`. */
struct details {
	struct content content; /* what is still on */
	messages limits;
	struct stack_reader stacks;
	struct sampler sampler;
	bool prepared, has_python, lacks_states;
	uint64_t recording_since_ns;
};

void details_deinit(struct details *details);

/* Once the probes are ready. Returns false if the trainer is still loading: call it again. */
bool details_prepare(struct details *details, struct probes *probes, bool may_wait);

/* Declares the garbage collection that the recording lacks. */
void details_close_window(const struct details *details, const struct probes *probes,
			  struct recording *recording);

/* Switches stacks, samples and thread states along with a window's probes, and returns the state of
 * it all. */
struct probe_state details_poll(struct details *details, struct probes *probes,
				const struct probe_state *operators);
