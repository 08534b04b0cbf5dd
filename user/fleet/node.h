/* The processes on this node that have torch: which of them train, and a watch on each of those. */
#pragma once

#include "base/messages.h"
#include "fleet/budget.h"
#include "fleet/gpu_meter.h"
#include "fleet/tempo.h"
#include "target/census.h"
#include "target/identity.h"

#define MAX_WATCHES 256
#define ANCESTORS 4

enum resident_kind {
	RESIDENT_ON_ITS_OWN,
	RESIDENT_OFFSHOOT,    /* forked, or spawned by multiprocessing: a rank or a worker */
	RESIDENT_HELPER,      /* known by its name to be no trainer */
	RESIDENT_FORK_SERVER, /* multiprocessing's: its forks count as children of its parent */
	RESIDENT_LAUNCHER,
};

struct resident {
	struct process process;
	uint64_t start_ticks, found_ns;
	struct identity identity;
	enum resident_kind kind;
	pid_t ancestors[ANCESTORS];
	struct resident *parent; /* the nearest of those that is a resident, or NULL */
	bool is_trainer;	 /* and not folded under one */
	bool is_excluded;	 /* also while it is not known whether it opts out */
	bool is_gone;

	struct child inspector; /* reads its identity */
	uint64_t inspected_ns;	/* when that last began; 0 for never */
	uint64_t identified_ns; /* the same, for the last that succeeded */
	uint64_t next_inspection_ns;

	struct watch *watch; /* or NULL */
	uint64_t watched_ns; /* when that began */
	bool has_waited;     /* for another watch to end */
	unsigned failures;
	uint64_t retry_ns;
	struct tempo tempo;
	uint32_t queued_tid;
	uint64_t queued_ns,
		queued_total_ns; /* on a run queue: as last read, and since it was found */

	struct budget budget;
	uint64_t planned_ns, slow_handled_ns, stop_handled_ns;
	uint64_t dump_retry_ns, dump_pause_ns; /* after a dump has failed */
	bool was_asked_for;		       /* its latest capture */
	double launches_per_step;	       /* in that; -1 if unknown */
};

struct node_options {
	enum uprobe_method method;
	unsigned stack_rate;
	VEC(uid_t) excluded_users;
	messages excluded_cgroups;
};

struct node {
	const struct node_options *options;
	struct census census;
	struct gpu_meter gpus;
	VEC(struct resident *) residents; /* in the order of their finding */
	int wake;
	int rings; /* an epoll descriptor: readable when a ring is filling up */
	uint64_t census_ns;
	bool is_closing, is_attaching, is_inspecting;
	uint64_t failures;
};

/* Covers those pids and their descendants, or else all. Reports a failure; needs a deinit either
 * way. */
int node_init(struct node *node, const struct node_options *options, const pid_list *pids,
	      int wake);

/* Waits until every probe is gone, but for those that a hung mount holds up. */
void node_deinit(struct node *node);

/* Returns the milliseconds until it wants to be polled again. Residents go only here. */
int node_poll(struct node *node);

static inline bool resident_is_listed(const struct resident *resident)
{
	return resident->is_trainer && !resident->is_gone && !resident->is_excluded;
}

/* Those that are listed; NULL for none. */
struct resident *node_find(const struct node *node, pid_t pid);

/* The trainer that a process is folded under, or NULL. */
const struct resident *resident_owner(const struct resident *resident);

/* How long the loop's thread has waited for a CPU since it was found; -1 if the kernel does not
 * say. */
int64_t resident_queued_ns(struct resident *resident);
