/*
 * Sees each call of one Python function, for --step function:NAME. CPython has no code of its own
 * for a function, so there is nothing to probe; but every call reads the function's first bytecode,
 * and a hardware watchpoint there changes nothing in the trainer. It may slow it: see `slowdown`.
 */
#pragma once

#include "capture/sampler.h"
#include "target/python.h"

#define MAX_READERS 16

/* Starts zeroed, but for the name. */
struct function_watch {
	const char *name; /* NULL if there is nothing to watch */
	struct python_frame found;
	struct sampler watchpoints;
	uint64_t sought_since_ns;
	bool was_found;
	unsigned slowdown; /* from sampler_watch_slowdown() */

	/* The interpreter's instructions that have read the byte since the latest call began. */
	uint64_t readers[MAX_READERS];
	size_t reader_count;
	uint64_t latest_ns;
	uint32_t latest_tid;
};

void function_watch_deinit(struct function_watch *watch);

/* Looks for the function, briefly, if it has not been found or is gone. Reports a failure. */
int function_watch_poll(struct function_watch *watch, const struct python *python, int program,
			uint64_t timeout_ns);

/* What the watchpoint does to the trainer on this CPU, or NULL for nothing. The caller frees it. */
char *function_watch_warning(const struct function_watch *watch);

/* For each SITE_FUNCTION record. One call may read the byte several times. */
bool function_watch_is_call(struct function_watch *watch, const struct rec_marker *hit);
