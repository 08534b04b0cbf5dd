#include "capture/probes.h"

#include <errno.h>

#include "base/clock.h"
#include "base/log.h"

static const char *const GROUP_NAMES[GROUP_COUNT] = {"marker", "catch", "label pairing",
						     "label release", "operator"};

static int find(struct probes *probes, enum site_query_kind kind, uint64_t return_offset)
{
	return site_finder_start(&probes->finders[kind],
				 kind == QUERY_CATCH ? &probes->runtime : &probes->torch,
				 (struct site_query){kind, return_offset});
}

int probes_init(struct probes *probes, struct process *process, enum uprobe_method method, int wake,
		record_handler *handler, void *context)
{
	*probes = (struct probes){
		.process = process, .method = method, .wake = wake, .runtime.fd = -1};

	int error = process_open_library(process, LIBTORCH, &probes->torch);

	if (error)
		return process_report(process->pid, error);
	error = find(probes, QUERY_MARKERS, 0);
	if (!error && !process_open_library(process, CXX_RUNTIME, &probes->runtime))
		error = find(probes, QUERY_CATCH, 0);
	return error ? error
		     : programs_load(process->pid, method, handler, context, &probes->programs);
}

void probes_deinit(struct probes *probes)
{
	for (int group = 0; group < GROUP_COUNT; group++)
		probe_set_destroy(&probes->sets[group]);
	for (int kind = 0; kind < QUERY_COUNT; kind++) {
		child_stop(&probes->finders[kind]);
		sites_free(&probes->found[kind]);
	}
	programs_unload(&probes->programs);
	library_close(&probes->torch);
	library_close(&probes->runtime);
}

static enum probe_group group_of(enum site_role role)
{
	switch (role) {
	case SITE_OPERATOR_ENTER:
	case SITE_OPERATOR_EXIT:
		return GROUP_OPERATORS;
	case SITE_LABEL_CONSTRUCT:
	case SITE_LABEL_END:
		return GROUP_LABEL_PAIRING;
	case SITE_LABEL_RELEASE:
		return GROUP_LABEL_RELEASE;
	case SITE_CATCH:
		return GROUP_CATCH;
	default:
		return GROUP_MARKERS;
	}
}

static int create_set(struct probes *probes, const struct sites *sites, enum probe_group group)
{
	const struct library *library = group == GROUP_CATCH ? &probes->runtime : &probes->torch;
	cleanup_free uint64_t *offsets = xcalloc(sites->list.count, sizeof(*offsets));
	bool operators = group == GROUP_OPERATORS;
	size_t count = 0;

	vec_for_each (site, &sites->list) {
		struct marker_site marker = {library_address_of(library, site->offset), site->role,
					     site->stack_used};

		if (group_of(site->role) != group)
			continue;
		if (!marker.address ||
		    (!operators && programs_add_marker(probes->programs, marker)))
			return log_error(-ENOEXEC, "pid %d has not finished loading %s; try again",
					 probes->process->pid, library->path);
		offsets[count++] = site->offset;
	}
	if (count && !probes->sets[group])
		probes->sets[group] = probe_set_create(&(struct probe_set_options){
			.name = GROUP_NAMES[group],
			.process = probes->process,
			.library = library,
			.method = probes->method,
			.program = operators ? programs_operator_fd(probes->programs)
					     : programs_marker_fd(probes->programs),
			.wake = probes->wake,
			.offsets = offsets,
			.count = count,
		});
	return 0;
}

static int collect_sites(struct probes *probes, enum site_query_kind kind)
{
	if (!child_running(&probes->finders[kind]))
		return 0;

	int error = site_finder_finish(&probes->finders[kind], false, &probes->found[kind]);

	if (error)
		return error == -EAGAIN ? 0 : error;
	for (int group = 0; group < GROUP_COUNT && !error; group++)
		error = create_set(probes, &probes->found[kind], group);
	if (!error && ((kind == QUERY_OPERATORS && !probes->sets[GROUP_OPERATORS]) ||
		       (kind == QUERY_MARKERS && !probes->sets[GROUP_MARKERS])))
		return log_error(-ENOEXEC,
				 "%s does not export the functions that profbpf probes; it needs "
				 "torch 2.1 or later",
				 probes->torch.path);
	/* The markers first: they can be watching the steps while the long search runs. */
	return !error && kind == QUERY_MARKERS ? find(probes, QUERY_OPERATORS, 0) : error;
}

static bool is_complete(const struct probes *probes, enum probe_group group)
{
	return !probes->sets[group] ||
	       probe_set_state(probes->sets[group])->complete_since_ns != NEVER;
}

static void choose_sets(struct probes *probes, const struct label_exit *learned,
			bool want_operators)
{
	struct probe_set **sets = probes->sets;

	probes->pairing_dropped |= label_exit_is_proven(learned);
	probe_set_want(sets[GROUP_LABEL_PAIRING], !probes->pairing_dropped);
	probe_set_want(sets[GROUP_LABEL_RELEASE], true);
	probe_set_want(sets[GROUP_CATCH], true);
	/* A label that is seen to begin must be seen to end. */
	if (is_complete(probes, GROUP_LABEL_PAIRING))
		probe_set_want(sets[GROUP_MARKERS], true);
	probe_set_want(sets[GROUP_OPERATORS], want_operators);
}

static int prepare(struct probes *probes, const struct label_exit *learned, bool want_operators)
{
	uint64_t return_address = label_exit_return_address(learned);
	uint32_t forks = programs_counters(probes->programs).forks;
	int error = 0;

	if (return_address && !probes->release_sought) {
		probes->release_sought = true;
		error = find(probes, QUERY_LABEL_RELEASE,
			     library_offset_of(&probes->torch, return_address));
	}
	for (int kind = 0; kind < QUERY_COUNT && !error; kind++)
		error = collect_sites(probes, kind);
	if (error)
		return error;
	choose_sets(probes, learned, want_operators);
	for (int group = 0; group < GROUP_COUNT && forks != probes->forks; group++)
		probe_set_sweep(probes->sets[group]);
	probes->forks = forks;
	return 0;
}

int probes_poll(struct probes *probes, const struct label_exit *learned, bool want_operators)
{
	int error = probes->leaving ? 0 : prepare(probes, learned, want_operators);

	for (int group = 0; group < GROUP_COUNT && !error; group++)
		error = probe_set_poll(probes->sets[group]);
	return error;
}

bool probes_ready(const struct probes *probes)
{
	return probes->sets[GROUP_MARKERS] && is_complete(probes, GROUP_MARKERS) &&
	       !child_running(&probes->finders[QUERY_CATCH]) && is_complete(probes, GROUP_CATCH) &&
	       probes->sets[GROUP_OPERATORS];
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
