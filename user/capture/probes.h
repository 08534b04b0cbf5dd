/* All of one target's probes: finds their sites, and places and removes them in the right order. */
#pragma once

#include "capture/label_exit.h"
#include "capture/probe_set.h"
#include "capture/programs.h"
#include "target/python.h"
#include "target/site_search.h"

enum probe_group {
	GROUP_MARKERS,	     /* labels' entry, backward, the seed */
	GROUP_CATCH,	     /* in the C++ runtime */
	GROUP_LABEL_PAIRING, /* until the release site is proven: see label_exit.h */
	GROUP_LABEL_RELEASE,
	GROUP_AGENT,	 /* its hook */
	GROUP_COLLECTOR, /* CPython's, of garbage */
	GROUP_OPERATORS, /* these three only around a window */
	GROUP_MEMORY,	 /* frees, and CUDA's blocks */
	GROUP_ALLOCATIONS,
	GROUP_COUNT,
};

enum library_kind {
	LIBRARY_TORCH,
	LIBRARY_RUNTIME,
	LIBRARY_C10,
	LIBRARY_BINDINGS,
	LIBRARY_PYTHON, /* whichever file holds it */
	LIBRARY_AGENT,
	LIBRARY_COUNT,
};

struct probes_options {
	struct program_options programs;
	int wake;		       /* an eventfd */
	bool is_starting;	       /* the trainer has yet to make its first step */
	struct placing_budget *budget; /* of the job; NULL if no operator will be probed */
};

struct probes {
	struct process *process;
	struct probes_options options;
	struct library libraries[LIBRARY_COUNT]; /* closed if absent or not needed */
	struct python python;
	int python_error; /* from python_find() */
	struct programs *programs;
	struct memory_guard *guard;

	struct site_search searches[QUERY_COUNT];
	struct sites found[QUERY_COUNT];
	struct probe_set *sets[GROUP_COUNT];
	bool release_sought, pairing_dropped, leaving;
	bool pairing_suspended; /* set by whoever sees labels end in its place */
	bool agent_sees_allocations;
	uint32_t forks;
};

/* Reports a failure. probes_deinit() is needed either way, and waits until the probes are gone. */
int probes_init(struct probes *probes, struct process *process,
		const struct probes_options *options);
void probes_deinit(struct probes *probes);

/* Moves everything along without blocking. Fails as probe_set_poll() does. */
int probes_poll(struct probes *probes, const struct label_exit *learned, bool want_operators);

/* What a claim that a capture can do without must leave for the job. */
uint64_t probes_memory_margin(const struct probes *probes);

/* Whether markers are being seen and operators can be asked for. */
bool probes_ready(const struct probes *probes);

/* Probes the agent's hook, and from then on never the operators. -ENOENT if it is no agent's. */
int probes_use_agent(struct probes *probes, uint64_t hook);

/* Tells the programs of the sites, and makes a set of them if there are any. Reports a failure. */
int probes_create_set(struct probes *probes, const struct library *library,
		      const struct sites *sites, enum program_kind program, const char *name,
		      struct probe_set **set);

/* Whether the operators' source should wait: the probes that pair labels may be about to go. */
bool probes_await_pairing(const struct probes *probes);

bool probes_see_labels_end(const struct probes *probes);

/* Of the operators' source and the other probes that a window needs, as one. */
struct probe_state probes_window_state(const struct probes *probes,
				       const struct probe_state *operators);

/* Begins to remove them all, for good. */
void probes_leave(struct probes *probes);
bool probes_gone(const struct probes *probes);
