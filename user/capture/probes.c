#include "capture/probes.h"

#include <errno.h>

#include "agent_records.h"
#include "base/clock.h"
#include "base/log.h"
#include "capture/sampler.h"
#include "target/mappings.h"

/* A few quick steps, in which the label pairing is shown to be needless. */
#define PAIRING_WAIT_NS (40 * NS_PER_MS)

/* What profbpf needs for one trainer beside its ring: programs, maps and the list of sites. */
#define CAPTURE_BYTES (8 * MB)
#define SMALL_RING_BYTES (2U << 20)

static const struct {
	const char *name;
	enum program_kind program;
} GROUPS[GROUP_COUNT] = {
	[GROUP_MARKERS] = {"marker", PROGRAM_MARKERS},
	[GROUP_CATCH] = {"catch", PROGRAM_MARKERS},
	[GROUP_LABEL_PAIRING] = {"label pairing", PROGRAM_MARKERS},
	[GROUP_LABEL_RELEASE] = {"label release", PROGRAM_MARKERS},
	[GROUP_AGENT] = {"agent", PROGRAM_MARKERS},
	[GROUP_COLLECTOR] = {"garbage collector", PROGRAM_COLLECTOR},
	[GROUP_OPERATORS] = {"operator", PROGRAM_OPERATORS},
	[GROUP_MEMORY] = {"memory", PROGRAM_MEMORY},
	[GROUP_ALLOCATIONS] = {"allocation", PROGRAM_MEMORY},
};

/* LIBRARY_TORCH where none is given. */
static const enum library_kind SEARCHED[QUERY_COUNT] = {
	[QUERY_CATCH] = LIBRARY_RUNTIME,
	[QUERY_ALLOCATOR] = LIBRARY_C10,
	[QUERY_BINDINGS] = LIBRARY_BINDINGS,
	[QUERY_COLLECTOR] = LIBRARY_PYTHON,
};

static bool only_steps(const struct probes *probes)
{
	return probes->options.programs.content.only_steps;
}

static int find(struct probes *probes, enum site_query_kind kind, uint64_t return_offset)
{
	const struct library *library = &probes->libraries[SEARCHED[kind]];
	struct site_query query = {kind, return_offset,
				   probes->options.programs.content.record_shapes};

	if (library->fd < 0)
		return 0;
	return site_search_start(&probes->searches[kind], probes->process, library, query,
				 probes->options.wake);
}

/* Opens those that the content needs. Any but libtorch may be missing. */
static int open_libraries(struct probes *probes)
{
	const struct content *content = &probes->options.programs.content;
	struct process *process = probes->process;
	struct library *libraries = probes->libraries;
	const char *const names[LIBRARY_COUNT] = {
		[LIBRARY_RUNTIME] = content->only_steps ? NULL : CXX_RUNTIME,
		[LIBRARY_BINDINGS] = content->only_steps ? NULL : LIBTORCH_PYTHON,
		[LIBRARY_C10] =
			content_needs_tensors(content) || content->profile_memory ? LIBC10 : NULL,
	};
	cleanup(mappings_free) struct mappings mappings;
	int error = mappings_read(process, &mappings);

	for (int kind = 0; kind < LIBRARY_COUNT; kind++) {
		libraries[kind] = (struct library){.fd = -1};
		if (names[kind])
			process_open_library_among(process, &mappings, names[kind], 0,
						   &libraries[kind]);
	}
	if (!error)
		error = process_open_library_among(process, &mappings, LIBTORCH, 0,
						   &libraries[LIBRARY_TORCH]);
	if (error)
		return error;
	probes->python_error = python_find(&probes->python, process, &mappings);
	if (!probes->python_error && !content->only_steps)
		process_open_library_among(process, &mappings, NULL, probes->python.gc_collect,
					   &libraries[LIBRARY_PYTHON]);
	return 0;
}

static size_t count_ranks(const struct probes *probes)
{
	return probes->options.budget ? probes->options.budget->ranks : 1;
}

uint64_t probes_memory_margin(const struct probes *probes)
{
	return memory_guard_margin(probes->guard, count_ranks(probes)) + RING_BYTES;
}

/*
 * The ring and the maps are charged to profbpf, which may be under the trainer's limit. A small
 * ring is the way to do less. Returns the claim on them, or reports that not even that fits.
 */
static int claim_programs(struct probes *probes)
{
	struct program_options *programs = &probes->options.programs;
	int claim = -EDQUOT;

	programs->ring_bytes = only_steps(probes) ? WATCH_RING_BYTES : RING_BYTES;
	if (!only_steps(probes)) {
		claim = memory_guard_claim(probes->guard, PAYER_PROFBPF, RING_BYTES + CAPTURE_BYTES,
					   (count_ranks(probes) - 1) *
							   (RING_BYTES + CAPTURE_BYTES) +
						   probes_memory_margin(probes));
		programs->ring_bytes = claim < 0 ? SMALL_RING_BYTES : RING_BYTES;
	}
	if (claim < 0)
		claim = memory_guard_claim(probes->guard, PAYER_PROFBPF,
					   programs->ring_bytes + CAPTURE_BYTES, 0);
	if (claim >= 0)
		return claim;
	return log_error(claim,
			 "pid %d shares a memory limit with profbpf, and too little is left below "
			 "it; raise the limit, or run profbpf outside the job's cgroup",
			 probes->process->pid);
}

int probes_init(struct probes *probes, struct process *process,
		const struct probes_options *options)
{
	*probes = (struct probes){.process = process,
				  .options = *options,
				  .guard = memory_guard_create(process, options->is_starting)};

	int error = open_libraries(probes);

	if (error)
		return process_report(process->pid, error);

	cleanup_fd int claim = claim_programs(probes);

	if (claim < 0)
		return claim;
	for (int kind = 0; kind < QUERY_COUNT && !error; kind++) {
		if (kind == QUERY_MARKERS || SEARCHED[kind] != LIBRARY_TORCH)
			error = find(probes, kind, 0);
	}
	if (error)
		return error;

	struct sampler_warmup warmup = sampler_begin_warmup();

	error = programs_load(process->pid, &probes->options.programs, &probes->programs);
	sampler_end_warmup(&warmup);
	return error;
}

void probes_deinit(struct probes *probes)
{
	for (int group = 0; group < GROUP_COUNT; group++)
		probe_set_destroy(&probes->sets[group]);
	for (int kind = 0; kind < QUERY_COUNT; kind++) {
		site_search_stop(&probes->searches[kind]);
		sites_free(&probes->found[kind]);
	}
	programs_unload(&probes->programs);
	for (int kind = 0; kind < LIBRARY_COUNT; kind++)
		library_close(&probes->libraries[kind]);
	memory_guard_destroy(&probes->guard);
}

static enum probe_group group_of(enum site_role role)
{
	switch (role) {
	case SITE_OPERATOR_ENTER:
	case SITE_OPERATOR_EXIT:
	case SITE_OPERATOR_FLOATS:
	case SITE_NODE_ENTER:
	case SITE_NODE_LINK:
		return GROUP_OPERATORS;
	case SITE_ALLOCATE:
		return GROUP_ALLOCATIONS;
	case SITE_FREE:
	case SITE_DEVICE_MEMORY:
		return GROUP_MEMORY;
	case SITE_LABEL_CONSTRUCT:
	case SITE_LABEL_END:
		return GROUP_LABEL_PAIRING;
	case SITE_LABEL_RELEASE:
		return GROUP_LABEL_RELEASE;
	case SITE_AGENT:
		return GROUP_AGENT;
	case SITE_COLLECTOR_ENTER:
	case SITE_COLLECTOR_EXIT:
		return GROUP_COLLECTOR;
	case SITE_CATCH:
		return GROUP_CATCH;
	default:
		return GROUP_MARKERS;
	}
}

int probes_create_set(struct probes *probes, const struct library *library,
		      const struct sites *sites, enum program_kind program, const char *name,
		      struct probe_set **set)
{
	vec_for_each (site, &sites->list) {
		if (!library_address_of(library, site->offset))
			return log_error(-ENOEXEC, "pid %d has not finished loading %s; try again",
					 probes->process->pid, library->path);
	}

	int error = programs_add_sites(probes->programs, sites, library);

	if (error)
		return log_error(error, "cannot prepare the probes for %s: %s", library->path,
				 strerror(-error));
	if (!sites->list.count || *set)
		return 0;

	struct probe_plan_options plan = {probes->process, library, probes->guard,
					  sites->list.items, .count = sites->list.count};

	if (program == PROGRAM_OPERATORS && probes->options.budget) {
		plan.budget = probes->options.budget;
		plan.peers = plan.budget->ranks;
		plan.skips_idle = probes->options.programs.content.only_used_operators;
	}
	*set = probe_set_create(&(struct probe_set_options){
		.name = name,
		.plan = plan,
		.method = probes->options.programs.method,
		.program = programs_fd(probes->programs, program),
		.wake = probes->options.wake,
		.is_optional = program == PROGRAM_COLLECTOR,
	});
	return 0;
}

static int create_set(struct probes *probes, const struct sites *sites, enum library_kind library,
		      enum probe_group group)
{
	cleanup(sites_free) struct sites chosen = {0};

	if (GROUPS[group].program == PROGRAM_MEMORY &&
	    !(probes->options.programs.content.profile_memory && sites_have(sites, SITE_ALLOCATE) &&
	      sites_have(sites, SITE_FREE)))
		return 0;
	vec_for_each (site, &sites->list) {
		bool is_extra = site->role >= SITE_SEED && site->role <= SITE_GLOO_END;

		if (group_of(site->role) == group && !(is_extra && only_steps(probes)))
			vec_push(&chosen.list, *site);
	}
	return probes_create_set(probes, &probes->libraries[library], &chosen,
				 GROUPS[group].program, GROUPS[group].name, &probes->sets[group]);
}

int probes_use_agent(struct probes *probes, uint64_t hook)
{
	struct library *library = &probes->libraries[LIBRARY_AGENT];
	cleanup(sites_free) struct sites sites = {0};

	if (process_open_library_at(probes->process, hook, library) ||
	    !strstr(basename(library->path), AGENT_CODE_NAME))
		return -ENOENT;
	vec_push(&sites.list,
		 (struct site){.offset = library_offset_of(library, hook), .role = SITE_AGENT});
	return create_set(probes, &sites, LIBRARY_AGENT, GROUP_AGENT);
}

static int collect_sites(struct probes *probes, enum site_query_kind kind)
{
	if (!probes->searches[kind].is_pending)
		return 0;

	int error = site_search_finish(&probes->searches[kind], &probes->found[kind]);

	if (error)
		return error == -EAGAIN ? 0 : error;
	for (int group = 0; group < GROUP_COUNT && !error; group++)
		error = create_set(probes, &probes->found[kind], SEARCHED[kind], group);
	if (!error && ((kind == QUERY_OPERATORS && !probes->sets[GROUP_OPERATORS]) ||
		       (kind == QUERY_MARKERS && !probes->sets[GROUP_MARKERS])))
		return log_error(-ENOEXEC,
				 "%s does not export the functions that profbpf probes; it needs "
				 "torch 1.9 or later",
				 probes->libraries[LIBRARY_TORCH].path);
	/* The markers first: they can be watching the steps while the long search runs. */
	return !error && kind == QUERY_MARKERS && !only_steps(probes)
		       ? find(probes, QUERY_OPERATORS, 0)
		       : error;
}

static bool is_complete(const struct probes *probes, enum probe_group group)
{
	return !probes->sets[group] ||
	       probe_set_state(probes->sets[group])->complete_since_ns != NEVER;
}

/* Every autograd node hits the pair, and each hit would wait for a site: see probe_plan.c. */
bool probes_await_pairing(const struct probes *probes)
{
	const struct probe_set *pairing = probes->sets[GROUP_LABEL_PAIRING];

	return !probe_set_is_lifted(pairing) && probe_set_is_gone(probes->sets[GROUP_OPERATORS]) &&
	       clock_now_ns() - probe_set_state(pairing)->first_placed_ns < PAIRING_WAIT_NS;
}

static void choose_sets(struct probes *probes, const struct label_exit *learned,
			bool want_operators)
{
	struct probe_set **sets = probes->sets;

	probes->pairing_dropped |= label_exit_is_proven(learned);
	probe_set_want(sets[GROUP_LABEL_PAIRING],
		       !probes->pairing_dropped && !probes->pairing_suspended);
	probe_set_want(sets[GROUP_AGENT], true);
	probe_set_want(sets[GROUP_LABEL_RELEASE], true);
	probe_set_want(sets[GROUP_CATCH], true);
	probe_set_want(sets[GROUP_COLLECTOR], true);
	/* A label that is seen to begin must be seen to end. */
	if (is_complete(probes, GROUP_LABEL_PAIRING))
		probe_set_want(sets[GROUP_MARKERS], true);

	bool probes_operators =
		!sets[GROUP_AGENT] && !probes->options.programs.content.without_operators;

	probe_set_want(sets[GROUP_OPERATORS],
		       want_operators && probes_operators && !probes_await_pairing(probes));

	/* These are hit all the time, so they go in last: see probe_plan.c. */
	bool wants_memory =
		want_operators && (!probes_operators || is_complete(probes, GROUP_OPERATORS));

	probe_set_want(sets[GROUP_MEMORY], wants_memory);
	probe_set_want(sets[GROUP_ALLOCATIONS], wants_memory && !probes->agent_sees_allocations);
}

static int prepare(struct probes *probes, const struct label_exit *learned, bool want_operators)
{
	uint64_t return_address = label_exit_return_address(learned);
	uint32_t forks = programs_counters(probes->programs).forks;
	int error = 0;

	if (return_address && !probes->release_sought) {
		probes->release_sought = true;
		error = find(probes, QUERY_LABEL_RELEASE,
			     library_offset_of(&probes->libraries[LIBRARY_TORCH], return_address));
	}
	for (int kind = 0; kind < QUERY_COUNT && !error; kind++)
		error = collect_sites(probes, kind);
	if (error)
		return error;
	choose_sets(probes, learned, want_operators);
	/* A sweep holds up every fork on the machine, and a watch's few probes cost a child little.
	 */
	for (int group = 0; group < GROUP_COUNT && forks != probes->forks && !only_steps(probes);
	     group++)
		probe_set_sweep(probes->sets[group]);
	probes->forks = forks;
	return 0;
}

static int poll_sets(struct probes *probes)
{
	int error = 0;

	for (int group = 0; group < GROUP_COUNT && !error; group++)
		error = probe_set_poll(probes->sets[group]);
	return error;
}

int probes_poll(struct probes *probes, const struct label_exit *learned, bool want_operators)
{
	int error = probes->leaving ? 0 : prepare(probes, learned, want_operators);

	if (!error)
		error = poll_sets(probes);
	if (error || probes->leaving)
		return error;
	choose_sets(probes, learned, want_operators); /* one set may have waited for another */
	return poll_sets(probes);
}

bool probes_ready(const struct probes *probes)
{
	for (int kind = 0; kind < QUERY_COUNT; kind++) {
		if (kind != QUERY_LABEL_RELEASE && probes->searches[kind].is_pending)
			return false;
	}
	/* An agent may come between two windows, and its first must have no record of theirs. */
	if ((probes->sets[GROUP_AGENT] && !probe_set_is_gone(probes->sets[GROUP_OPERATORS])) ||
	    (probes->agent_sees_allocations && !probe_set_is_gone(probes->sets[GROUP_ALLOCATIONS])))
		return false;
	return (probes->sets[GROUP_OPERATORS] || only_steps(probes)) &&
	       is_complete(probes, GROUP_MARKERS) && is_complete(probes, GROUP_CATCH) &&
	       is_complete(probes, GROUP_AGENT);
}

bool probes_see_labels_end(const struct probes *probes)
{
	return probes->pairing_dropped || is_complete(probes, GROUP_LABEL_PAIRING);
}

struct probe_state probes_window_state(const struct probes *probes,
				       const struct probe_state *operators)
{
	struct probe_state state = *operators;

	if (!is_complete(probes, GROUP_COLLECTOR) &&
	    !probe_set_has_failed(probes->sets[GROUP_COLLECTOR]))
		state.complete_since_ns = NEVER;
	if (probes->sets[GROUP_MEMORY])
		probe_state_join(&state, probe_set_state(probes->sets[GROUP_MEMORY]));
	if (probes->sets[GROUP_ALLOCATIONS] && !probes->agent_sees_allocations)
		probe_state_join(&state, probe_set_state(probes->sets[GROUP_ALLOCATIONS]));
	return state;
}

void probes_leave(struct probes *probes)
{
	probes->leaving = true;
	for (int group = 0; group < GROUP_COUNT; group++)
		probe_set_want(probes->sets[group], false);
}

bool probes_gone(const struct probes *probes)
{
	for (int group = 0; group < GROUP_COUNT; group++) {
		if (!probe_set_is_gone(probes->sets[group]))
			return false;
	}
	return true;
}
