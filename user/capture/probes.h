/* All of one target's probes: finds their sites, and places and removes them in the right order. */
#pragma once

#include "capture/label_exit.h"
#include "capture/probe_set.h"
#include "capture/programs.h"
#include "target/site_finder.h"

enum probe_group {
	GROUP_MARKERS,	     /* labels' entry, backward, the seed */
	GROUP_CATCH,	     /* in the C++ runtime */
	GROUP_LABEL_PAIRING, /* until the release site is proven: see label_exit.h */
	GROUP_LABEL_RELEASE,
	GROUP_OPERATORS, /* only around a window */
	GROUP_COUNT,
};

struct probes {
	struct process *process;
	enum uprobe_method method;
	int wake;
	struct library torch, runtime;
	struct programs *programs;

	struct child finders[QUERY_COUNT];
	struct sites found[QUERY_COUNT];
	struct probe_set *sets[GROUP_COUNT];
	bool release_sought, pairing_dropped, leaving;
	uint32_t forks;
};

/* Reports a failure. probes_deinit() is needed either way, and waits until the probes are gone. */
int probes_init(struct probes *probes, struct process *process, enum uprobe_method method, int wake,
		record_handler *handler, void *context);
void probes_deinit(struct probes *probes);

/* Moves everything along without blocking. Fails as probe_set_poll() does. */
int probes_poll(struct probes *probes, const struct label_exit *learned, bool want_operators);

/* Whether markers are being seen and operators can be asked for. */
bool probes_ready(const struct probes *probes);

/* Begins to remove them all, for good. */
void probes_leave(struct probes *probes);
bool probes_gone(const struct probes *probes);
