/*
 * One capture or dump, from its start to its place in the store. A child runs `profbpf record` or
 * `profbpf dump` for it, so that the service stays small, and outlives whatever a capture meets.
 * That child leads a process group, which it kills if the service dies.
 */
#pragma once

#include "base/child.h"
#include "capture/content.h"
#include "capture/inject_mode.h"
#include "capture/kernel.h"
#include "fleet/store.h"

#define FINDINGS_JSON "findings.json"
#define FINDINGS_TEXT "findings.txt"
#define DUMP_TEXT "dump.txt"

struct errand_plan {
	bool is_dump;
	uint64_t duration_ns;
	uint64_t start_wall_ns; /* 0: as soon as it can */
	struct content content;
	bool with_xspace;
	enum inject_mode inject;
	enum uprobe_method method;
};

struct errand {
	const struct errand_plan *plan;
	const struct store *store;
	const char *id;
	const char *pids;	 /* for --pid */
	const char *description; /* the JSON members that are stored with it */
};

/* The reply is one of these. After the first, a line for each trace: its pid, and launches in each
 * step. */
#define ERRAND_STORED '+'
#define ERRAND_FAILED '-' /* and why */

int errand_start(struct child *child, const struct errand *errand);

/* Ends the window early; what it has recorded is stored. */
void errand_interrupt(const struct child *child);

void errand_kill(struct child *child);
