/* What a step is for. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum phase {
	PHASE_UNKNOWN,
	PHASE_TRAIN,
	PHASE_VALIDATION,
	PHASE_TEST,
	PHASE_PREDICT,
	PHASE_COUNT,
};

#define PHASE_BIT(phase) (1U << (phase))
#define ALL_PHASES (PHASE_BIT(PHASE_COUNT) - 1)

static inline const char *phase_name(enum phase phase)
{
	static const char *const NAMES[] = {"unknown", "train", "validation", "test", "predict"};

	return NAMES[phase];
}

/* A zeroed one is an ordinary step. */
struct step_role {
	enum phase phase;
	bool is_aside; /* its phase is not one that the schedule counts */
	uint32_t tid;  /* that runs it; 0 for the thread that the loop has at the window's end */
	bool begins_epoch;
	bool follows_epoch; /* it is aside, and the counted phase's loader has run out */
};
