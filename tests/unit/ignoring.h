/* For a windows_listener whose news a test does not need. */
#pragma once

#include "capture/windows.h"

static inline void ignore_step(void *context, uint64_t number, enum step_action action)
{
	(void)context, (void)number, (void)action;
}

static inline void ignore_close(void *context, struct recording *recording)
{
	(void)context, (void)recording;
}
