#include "capture/programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/stat.h>

#include "base/log.h"
#include "target/cuda_api.h"

#include "probes.skel.h"

/* PROC_PID_INIT_INO, which is kernel ABI. */
#define INITIAL_PID_NAMESPACE 0xeffffffcU

#define PLANS_PER_BATCH 256

struct plan_batch {
	uint32_t count, addresses[PLANS_PER_BATCH];
	struct site_plan plans[PLANS_PER_BATCH];
};

struct programs {
	struct probes *skeleton;
	struct ring_reader ring;
	struct ring_buffer *bell;
	struct program_options options;
	struct bpf_program *chosen[PROGRAM_COUNT]; /* NULL if not needed */
	size_t marker_count;
};

static int on_libbpf_message(enum libbpf_print_level level, const char *format, va_list args)
{
	cleanup_free char *text = NULL;

	if (level == LIBBPF_DEBUG || vasprintf(&text, format, args) < 0)
		return 0;
	for (char *rest = text, *line; (line = strsep(&rest, "\n")) && rest;)
		log_debug("%s", line);
	return 0;
}

static int on_bell(void *context, void *data, size_t size)
{
	(void)context, (void)data, (void)size;
	return 0;
}

static uint32_t own_pid_namespace(void)
{
	struct stat status;

	if (stat("/proc/self/ns/pid", &status) || status.st_ino == INITIAL_PID_NAMESPACE)
		return 0;
	return (uint32_t)status.st_ino;
}

/* A node has many watches, so each keeps little of the kernel's memory. */
static void reduce_to_steps(struct programs *programs)
{
	const struct probes *skeleton = programs->skeleton;

	for (int kind = 0; kind < PROGRAM_COUNT; kind++) {
		if (kind != PROGRAM_MARKERS && kind != PROGRAM_SAMPLES)
			programs->chosen[kind] = NULL;
	}
	skeleton->rodata->only_steps = true;
	bpf_map__set_max_entries(skeleton->maps.scratches, 2);
	bpf_map__set_max_entries(skeleton->maps.cuda_sites, 1);
	bpf_map__set_max_entries(skeleton->maps.python_objects, 1);
}

static void choose(struct programs *programs, bool with_scheduler)
{
	const struct content *content = &programs->options.content;
	const struct probes *skeleton = programs->skeleton;
	struct bpf_program **chosen = programs->chosen;
	bool stacks = content_needs_python(content);

	chosen[PROGRAM_MARKERS] =
		stacks ? skeleton->progs.on_marker_with_stacks : skeleton->progs.on_marker;
	chosen[PROGRAM_OPERATORS] = stacks || content->record_shapes
					    ? skeleton->progs.on_operator_in_detail
					    : skeleton->progs.on_operator;
	chosen[PROGRAM_MEMORY] = content->profile_memory ? skeleton->progs.on_memory : NULL;
	if (!content->without_gpu)
		chosen[PROGRAM_CUDA] =
			stacks ? skeleton->progs.on_cuda_with_stacks : skeleton->progs.on_cuda;
	chosen[PROGRAM_SAMPLES] = skeleton->progs.on_sample;
	chosen[PROGRAM_COLLECTOR] = skeleton->progs.on_collector;
	chosen[PROGRAM_SWITCH] = with_scheduler ? skeleton->progs.on_switch : NULL;
	chosen[PROGRAM_WAKING] = with_scheduler ? skeleton->progs.on_waking : NULL;
	chosen[PROGRAM_FUNCTION] =
		programs->options.watches_function ? skeleton->progs.on_function : NULL;
	skeleton->rodata->sizes_collectives = content_needs_tensors(content);
	if (content->only_steps)
		reduce_to_steps(programs);
	if (chosen[PROGRAM_OPERATORS] !=
	    skeleton->progs.on_operator_in_detail) /* it takes megabytes */
		bpf_map__set_max_entries(skeleton->maps.plans, 1);
	for (int kind = 0; kind < PROGRAM_COUNT; kind++) {
		if (!chosen[kind])
			continue;
		bpf_program__set_autoload(chosen[kind], true);
		if (kind < PROGRAM_SAMPLES && programs->options.method == UPROBES_MULTI)
			bpf_program__set_expected_attach_type(chosen[kind], ATTACH_UPROBE_MULTI);
	}
}

static int load(struct programs *programs, pid_t pid, bool with_scheduler)
{
	probes__destroy(programs->skeleton);

	struct probes *skeleton = programs->skeleton = probes__open();

	if (!skeleton)
		return -errno;
	skeleton->rodata->target_pid = (uint32_t)pid;
	skeleton->rodata->pid_namespace = own_pid_namespace();
	skeleton->rodata->ring_capacity = programs->ring.capacity;
	bpf_map__set_value_size(skeleton->maps.ring, RING_MAP_BYTES(programs->ring.capacity));
	choose(programs, with_scheduler);

	int error = probes__load(skeleton);

	if (error)
		return error;
	skeleton->links.on_clone = bpf_program__attach(skeleton->progs.on_clone);
	skeleton->links.on_exec = bpf_program__attach(skeleton->progs.on_exec);
	if (!skeleton->links.on_clone || !skeleton->links.on_exec)
		return -errno;
	programs->bell = ring_buffer__new(programs_bell(programs), on_bell, NULL, NULL);
	return programs->bell ? 0 : -errno;
}

int programs_load(pid_t pid, const struct program_options *options, struct programs **ret)
{
	struct programs *programs = xcalloc(1, sizeof(*programs));

	programs->options = *options;
	programs->ring = (struct ring_reader){.capacity = options->ring_bytes ?: RING_BYTES,
					      .handler = options->handler,
					      .context = options->context};
	libbpf_set_print(on_libbpf_message);

	int error = load(programs, pid, true);

	if (error)
		error = load(programs, pid, false);
	if (!error)
		error = ring_reader_open(&programs->ring,
					 bpf_map__fd(programs->skeleton->maps.ring));
	if (error) {
		programs_unload(&programs);
		log_message(LOG_ERROR,
			    "the kernel refused the BPF programs: %s; --verbose shows why",
			    strerror(-error));
	}
	*ret = programs;
	return error;
}

void programs_unload(struct programs **programs)
{
	if (!*programs)
		return;
	ring_reader_close(&(*programs)->ring);
	ring_buffer__free((*programs)->bell);
	probes__destroy((*programs)->skeleton);
	free(*programs);
	*programs = NULL;
}

int programs_fd(const struct programs *programs, enum program_kind kind)
{
	return bpf_program__fd(programs->chosen[kind]);
}

int programs_bell(const struct programs *programs)
{
	return bpf_map__fd(programs->skeleton->maps.bell);
}

int programs_follow_scheduler(struct programs *programs, bool follows)
{
	struct bpf_link **links[] = {&programs->skeleton->links.on_switch,
				     &programs->skeleton->links.on_waking};

	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		struct bpf_program *program = programs->chosen[PROGRAM_SWITCH + i];

		if (!follows) {
			bpf_link__destroy(*links[i]);
			*links[i] = NULL;
		} else if (!*links[i] &&
			   (!program || !(*links[i] = bpf_program__attach(program)))) {
			return -ENOTSUP;
		}
	}
	return 0;
}

void programs_follow_process(struct programs *programs, const struct process *process)
{
	const struct bpf_map *threads = programs->skeleton->maps.threads;
	cleanup_free uint64_t *state = xcalloc(1, bpf_map__value_size(threads));

	*state = true;
	bpf_map_update_elem(bpf_map__fd(threads), &process->pidfd, state, BPF_NOEXIST);
}

int programs_relocate(struct programs *programs, const struct process *process,
		      const struct relocation *relocation)
{
	programs_settings(programs)->has_relocations = true;
	return bpf_map_update_elem(bpf_map__fd(programs->skeleton->maps.relocations),
				   &process->pidfd, relocation, BPF_ANY);
}

static int send_plans(const struct programs *programs, struct plan_batch *batch)
{
	uint32_t count = batch->count;

	batch->count = 0;
	return count ? bpf_map_update_batch(bpf_map__fd(programs->skeleton->maps.plans),
					    batch->addresses, batch->plans, &count, NULL)
		     : 0;
}

static int add_plan(const struct programs *programs, struct plan_batch *batch,
		    const struct site *site, uint32_t address)
{
	if (programs->chosen[PROGRAM_OPERATORS] != programs->skeleton->progs.on_operator_in_detail)
		return 0;
	batch->addresses[batch->count] = address;
	batch->plans[batch->count++] = (struct site_plan){
		site->name, site->stack_used, (uint8_t)site->role, site->call, site->floats};
	return batch->count == PLANS_PER_BATCH ? send_plans(programs, batch) : 0;
}

static int add_cuda_site(const struct programs *programs, const struct site *site, uint64_t address)
{
	struct cuda_site value = {(uint16_t)site->name, (uint8_t)site->role,
				  cuda_function_at(site->name)->form == FORM_LAUNCH_CONFIG,
				  site->stack_used};

	return bpf_map_update_elem(bpf_map__fd(programs->skeleton->maps.cuda_sites), &address,
				   &value, BPF_ANY);
}

static int add_site(struct programs *programs, struct plan_batch *batch, const struct site *site,
		    uint64_t address)
{
	struct probe_settings *settings = programs_settings(programs);

	switch (site->role) {
	case SITE_OPERATOR_ENTER:
	case SITE_OPERATOR_EXIT:
	case SITE_OPERATOR_FLOATS:
		return add_plan(programs, batch, site, (uint32_t)address);
	case SITE_NODE_ENTER:
		settings->node_enter = address;
		return 0;
	case SITE_NODE_LINK:
		settings->node_links[settings->node_links[0] != 0] = address;
		return 0;
	case SITE_ALLOCATE:
		settings->allocate = address;
		return 0;
	case SITE_COLLECTOR_ENTER:
		settings->collector_enter = address;
		settings->collector_stack_used = site->stack_used;
		return 0;
	case SITE_FREE:
	case SITE_COLLECTOR_EXIT:
		return 0;
	case SITE_DEVICE_MEMORY:
		settings->device_memory = address;
		return 0;
	case SITE_CUDA_ENTER:
	case SITE_CUDA_ENTER_ONLY:
	case SITE_CUDA_EXIT:
		return add_cuda_site(programs, site, address);
	default:
		if (site->role == SITE_GLOO_BEGIN)
			settings->gloo_arguments = site->name;
		if (programs->marker_count == MAX_MARKER_SITES)
			return -E2BIG;
		programs->skeleton->bss->marker_sites[programs->marker_count++] =
			(struct marker_site){address, site->role, site->stack_used};
		return 0;
	}
}

int programs_add_sites(struct programs *programs, const struct sites *sites,
		       const struct library *library)
{
	cleanup_free struct plan_batch *batch = xcalloc(1, sizeof(*batch));

	vec_for_each (site, &sites->list) {
		int error =
			add_site(programs, batch, site, library_address_of(library, site->offset));

		if (error)
			return error;
	}
	return send_plans(programs, batch);
}

struct probe_settings *programs_settings(struct programs *programs)
{
	return &programs->skeleton->bss->settings;
}

struct probe_counters programs_counters(const struct programs *programs)
{
	return *(const volatile struct probe_counters *)&programs->skeleton->bss->counters;
}

bool programs_drain(struct programs *programs, uint64_t deadline_ns)
{
	ring_buffer__consume(programs->bell);
	return ring_reader_drain(&programs->ring, deadline_ns);
}
