#include "capture/gpu/launch_probes.h"

#include <errno.h>

#include "base/clock.h"
#include "base/log.h"
#include "target/cuda_api.h"

/* Reading the maps holds up the trainer's own changes to them. */
#define LOOK_INTERVAL_NS (100 * NS_PER_MS)

#define MAX_KNOWN_ADDRESSES 65536

/* A wheel's private copy has a hash after the name. */
static const char *const LIBRARY_NAMES[] = {GPU_DRIVER, "libcudart.", "libcudart-", "libnccl.",
					    "libnccl-"};

static const char *const GROUP_NAMES[] = {"CUDA graph", "CUDA wait", "CUDA call", "NCCL"};

void launch_probes_deinit(struct launch_probes *launches)
{
	for (size_t i = 0; i < launches->count; i++) {
		for (int group = 0; group < LAUNCH_GROUP_COUNT; group++)
			probe_set_destroy(&launches->libraries[i].sets[group]);
		site_search_stop(&launches->libraries[i].search);
		library_close(&launches->libraries[i].library);
	}
	for (size_t i = 0; i < launches->kernel_libraries.count; i++)
		library_close(&launches->kernel_libraries.list[i]);
	mappings_free(&launches->mappings);
	map_free(&launches->known_addresses);
}

static bool is_new_library(const struct launch_probes *launches, const struct mapping *mapping)
{
	bool is_cuda = false;

	for (size_t i = 0; i < ARRAY_SIZE(LIBRARY_NAMES); i++)
		is_cuda |= mapping_is_code(mapping) && mapping_is_named(mapping, LIBRARY_NAMES[i]);
	for (size_t i = 0; i < launches->count && is_cuda; i++) {
		if (library_holds(&launches->libraries[i].library, mapping->start))
			return false;
	}
	return is_cuda;
}

static void add_library(struct launch_probes *launches, uint64_t address)
{
	struct cuda_library *added = &launches->libraries[launches->count];

	launches->has_too_many |= launches->count == MAX_CUDA_LIBRARIES;
	if (launches->has_too_many)
		return;

	int error = process_open_library_among(launches->probes->process, &launches->mappings, NULL,
					       address, &added->library);

	if (error == -ENOENT || error == -ESRCH) /* the mappings have changed, so look again */
		launches->code_size = 0;
	else if (error)
		launches->open_error = error;
	if (error)
		return;
	launches->count++;
	added->has_failed = site_search_start(
		&added->search, launches->probes->process, &added->library,
		(struct site_query){.kind = QUERY_CUDA}, launches->probes->options.wake);
}

void launch_probes_look(struct launch_probes *launches, bool at_once)
{
	const struct process *process = launches->probes->process;
	uint64_t now_ns = clock_now_ns();

	if (!at_once && now_ns - launches->looked_ns < LOOK_INTERVAL_NS)
		return;

	long code_size = process_thread_status(process, process->pid, "VmLib");

	if (code_size < 0 || code_size == launches->code_size)
		return;
	launches->code_size = code_size;
	launches->looked_ns = now_ns;
	mappings_free(&launches->mappings);
	mappings_read(process, &launches->mappings);
	vec_for_each (mapping, &launches->mappings.list) {
		if (is_new_library(launches, mapping))
			add_library(launches, mapping->start);
	}
	launches->has_driver |= launch_probes_find_library(launches, GPU_DRIVER) != NULL;
}

const char *launch_probes_find_library(const struct launch_probes *launches, const char *name)
{
	vec_for_each (mapping, &launches->mappings.list) {
		if (mapping_is_code(mapping) && mapping_is_named(mapping, name))
			return mapping->path;
	}
	return NULL;
}

static enum launch_group group_of(const struct site *site)
{
	const struct cuda_function *function = cuda_function_at(site->name);

	if (site->role < SITE_CUDA_ENTER)
		return LAUNCH_GROUP_COUNT;
	if (cuda_layer_of(function) == LAYER_NCCL)
		return LAUNCH_COLLECTIVES;
	if (ends_with(function->name, "Synchronize"))
		return LAUNCH_WAITS;
	return function->form == FORM_GRAPH ? LAUNCH_GRAPHS : LAUNCH_CALLS;
}

static int collect_sites(const struct launch_probes *launches, struct cuda_library *library)
{
	cleanup(sites_free) struct sites found = {0};
	int error = site_search_finish(&library->search, &found);

	for (enum launch_group group = 0; group < LAUNCH_GROUP_COUNT && !error; group++) {
		cleanup(sites_free) struct sites chosen = {0};

		vec_for_each (site, &found.list) {
			if (group_of(site) == group)
				vec_push(&chosen.list, *site);
		}
		error = probes_create_set(launches->probes, &library->library, &chosen,
					  PROGRAM_CUDA, GROUP_NAMES[group], &library->sets[group]);
	}
	return error == -EAGAIN ? 0 : error;
}

void launch_probes_poll(struct launch_probes *launches)
{
	uint32_t forks = programs_counters(launches->probes->programs).forks;

	for (size_t i = 0; i < launches->count; i++) {
		struct cuda_library *library = &launches->libraries[i];

		if (library->search.is_pending && collect_sites(launches, library))
			library->has_failed = true;
		for (int group = 0; group < LAUNCH_GROUP_COUNT; group++) {
			probe_set_want(library->sets[group],
				       launches->wanted[group] && !library->has_failed);
			if (forks != launches->forks)
				probe_set_sweep(library->sets[group]);
			library->has_failed |= probe_set_poll(library->sets[group]) != 0;
		}
	}
	launches->forks = forks;
}

static struct probe_state state_of(const struct launch_probes *launches,
				   const struct cuda_library *library, bool with_calls)
{
	struct probe_state state = NOTHING_TO_PLACE;

	if (library->search.is_pending)
		state.complete_since_ns = NEVER;
	for (int group = 0; group < LAUNCH_GROUP_COUNT && !library->has_failed; group++) {
		if (launches->wanted[group] && library->sets[group] &&
		    (with_calls || group != LAUNCH_CALLS))
			probe_state_join(&state, probe_set_state(library->sets[group]));
	}
	state.last_removed_ns = 0; /* those that stay cost next to nothing */
	for (int group = 0; group < LAUNCH_GROUP_COUNT && !library->has_failed; group++) {
		const struct probe_state *own = probe_set_state(library->sets[group]);

		if (!launches->wanted[group] && own->first_placed_ns != NEVER)
			state.last_removed_ns =
				max_u64(state.last_removed_ns, own->last_removed_ns);
	}
	return state;
}

struct probe_state launch_probes_state(const struct launch_probes *launches)
{
	struct probe_state state = NOTHING_TO_PLACE;

	for (size_t i = 0; i < launches->count; i++) {
		struct probe_state own = state_of(launches, &launches->libraries[i], true);

		probe_state_join(&state, &own);
	}
	return state;
}

bool launch_probes_gone(const struct launch_probes *launches)
{
	for (size_t i = 0; i < launches->count * LAUNCH_GROUP_COUNT; i++) {
		if (!probe_set_is_gone(launches->libraries[i / LAUNCH_GROUP_COUNT]
					       .sets[i % LAUNCH_GROUP_COUNT]))
			return false;
	}
	return true;
}

static void open_library_at(struct launch_probes *launches, uint64_t address)
{
	struct kernel_libraries *opened = &launches->kernel_libraries;

	if (!address || launches->known_addresses.count == MAX_KNOWN_ADDRESSES ||
	    (*map_at(&launches->known_addresses, address))++ ||
	    opened->count == MAX_KERNEL_LIBRARIES)
		return;
	for (size_t i = 0; i < opened->count; i++) {
		if (library_holds(&opened->list[i], address))
			return;
	}
	opened->process = launches->probes->process;
	launch_probes_look(launches, true);
	vec_for_each (mapping, &launches->mappings.list) {
		if (address >= mapping->start && address < mapping->end &&
		    mapping_is_code(mapping) && mapping->inode &&
		    !process_open_library_at(launches->probes->process, address,
					     &opened->list[opened->count]))
			opened->count++;
	}
}

void launch_probes_note_call(struct launch_probes *launches, const struct rec_cuda *call)
{
	const struct cuda_function *function = cuda_function_at(call->function);
	struct cuda_arguments arguments;

	if (call->role == SITE_CUDA_EXIT || !cuda_is_launch(function) ||
	    cuda_layer_of(function) != LAYER_RUNTIME)
		return;
	cuda_read_arguments(call, &arguments);
	open_library_at(launches, arguments.kernel);
	open_library_at(launches, call->caller);
}

void launch_probes_describe(const struct launch_probes *launches, struct recording *recording)
{
	recording->gpu.kernel_libraries = &launches->kernel_libraries;
	for (size_t i = 0; i < launches->count; i++) {
		const struct cuda_library *library = &launches->libraries[i];
		const char *name = basename(library->library.path);

		if (library->has_failed)
			vec_push(&recording->warnings,
				 xasprintf("%s could not be probed, so its calls are missing",
					   name));
		else if (state_of(launches, library, !recording->gpu.is_pending).complete_since_ns >
			 recording->begin.time_ns)
			vec_push(&recording->warnings,
				 xasprintf("%s was probed only after the window had begun, so its "
					   "first calls may be missing",
					   name));
	}
	if (launches->open_error)
		vec_push(&recording->warnings, xasprintf("a CUDA library could not be opened, so "
							 "its calls may be missing: %s",
							 strerror(-launches->open_error)));
	if (launches->has_too_many)
		vec_push(&recording->warnings,
			 xasprintf("only %d CUDA libraries are probed, and the trainer has more",
				   MAX_CUDA_LIBRARIES));
}
