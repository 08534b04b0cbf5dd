#include "capture/gpu/source.h"

#include "base/log.h"
#include "capture/gpu/policy.h"
#include "target/cuda_api.h"
#include "target/mappings.h"

/* A window waits this long for a trainer with the driver to make its first call. */
#define FIRST_CALL_NS NS_PER_S

/* How long graphs are watched for where there are no steps to go by. */
#define WATCH_NS NS_PER_S

/* For the GPU to finish a window's work, beside the length of a step; and when leaving. */
#define FINISH_NS (10 * NS_PER_S)
#define HURRIED_FINISH_NS (2 * NS_PER_S)

/* The buffers that CUPTI may be lent, and as much again for its own use. */
#define CUPTI_ROOM_BYTES (256 * MB)

void gpu_source_init(struct gpu_source *gpu, enum inject_mode inject, struct probes *probes,
		     const struct agent_source *agent, const struct windows *windows)
{
	gpu->claim = -1;
	gpu->inject = inject;
	gpu->agent = agent;
	gpu->windows = windows;
	gpu->launches.probes = probes;
	gpu->state = NOTHING_TO_PLACE;
	gpu->is_enabled = !probes->options.programs.content.without_gpu;
	if (inject == INJECT_NEVER)
		gpu->refusal = xstrdup("it needs the agent, which --inject never rules out");
}

void gpu_source_deinit(struct gpu_source *gpu)
{
	cupti_session_deinit(&gpu->cupti);
	launch_probes_deinit(&gpu->launches);
	free(gpu->refusal);
	fd_close(&gpu->claim);
}

static bool is_in_use(const struct gpu_source *gpu)
{
	return gpu->used_since_ns && gpu->driver_since_ns;
}

bool gpu_source_follow(struct gpu_source *gpu, const struct rec_cuda *call)
{
	gpu->uses_graphs |= cuda_function_at(call->function)->form == FORM_GRAPH;
	if (gpu->cupti.stage != CUPTI_RECORDING)
		launch_probes_note_call(&gpu->launches, call);
	if (gpu->used_since_ns || call->role == SITE_CUDA_ENTER)
		return false;
	gpu->used_since_ns = call->header.time_ns;
	launch_probes_look(&gpu->launches, true);
	return !gpu->refusal;
}

bool gpu_source_needs_agent(const struct gpu_source *gpu)
{
	return gpu->is_vetted && !gpu->refusal;
}

static void refuse(struct gpu_source *gpu, char *reason)
{
	const struct process *process = gpu->launches.probes->process;

	gpu->refusal = reason;
	fd_close(&gpu->claim);
	if (!process_has_ended(process))
		log_warning("pid %d: launch probes stand in for the GPU timeline: %s", process->pid,
			    reason);
}

static void decline(struct gpu_source *gpu, const char *risk)
{
	refuse(gpu, xasprintf("%s; --inject always takes that risk", risk));
}

/* The major release that its libcupti's name shows, or 0. */
static unsigned named_release(const struct gpu_source *gpu)
{
	return cupti_release_of(launch_probes_find_library(&gpu->launches, CUPTI_LIBRARY));
}

/* CUPTI takes its buffers as it needs them, so the claim is held for as long as it may. */
static bool claim_room(struct gpu_source *gpu)
{
	const struct memory_guard *guard = gpu->launches.probes->guard;

	fd_close(&gpu->claim);
	gpu->claim = memory_guard_claim(guard, PAYER_TRAINER, CUPTI_ROOM_BYTES,
					probes_memory_margin(gpu->launches.probes));
	if (gpu->claim < 0)
		refuse(gpu, xasprintf("CUPTI may take 256 MB, and %s", memory_guard_reason(guard)));
	return gpu->claim >= 0;
}

/* What can be told without loading anything. */
static void vet(struct gpu_source *gpu)
{
	gpu->is_vetted = true;
	if (!launch_probes_find_library(&gpu->launches, CUPTI_LIBRARY))
		refuse(gpu, xstrdup(NO_CUPTI));
	else if (claim_room(gpu) && named_release(gpu) == 11 && gpu->inject == INJECT_AUTO)
		decline(gpu, CUDA_11_RISK);
}

/* Before every start, since graphs may have come into use. */
static bool may_start(struct gpu_source *gpu)
{
	struct gpu_control *control = cupti_session_control(&gpu->cupti);
	bool is_timed = gpu->windows->options.duration_ns;
	struct cupti_facts facts = {
		.version = gpu->cupti.reader.catalog.version,
		.named_release = named_release(gpu),
		.uses_graphs = gpu->uses_graphs || control->uses_graphs,
		.was_watched = gpu->boundaries >= 2 ||
			       (is_timed && clock_now_ns() - gpu->used_since_ns > WATCH_NS),
	};
	const char *reason = NULL;
	enum cupti_verdict verdict = cupti_judge(facts, &reason);

	gpu->is_watching = verdict == CUPTI_UNDECIDED;
	if (verdict == CUPTI_UNUSABLE) {
		refuse(gpu, xstrdup(reason));
	} else if (verdict == CUPTI_RISKY && gpu->inject == INJECT_AUTO) {
		decline(gpu, reason);
	} else if (verdict == CUPTI_RISKY && gpu->risk != reason) {
		gpu->risk = reason;
		log_warning("pid %d: going on as --inject always asks, although %s",
			    gpu->launches.probes->process->pid, reason);
	}
	return !gpu->refusal && !gpu->is_watching;
}

static void prepare_cupti(struct gpu_source *gpu, bool for_window)
{
	struct cupti_session *cupti = &gpu->cupti;
	const struct process *process = gpu->launches.probes->process;

	if (!gpu->is_vetted) {
		vet(gpu);
	} else if (gpu->agent->refusal) {
		refuse(gpu, xasprintf("there is no agent: %s", gpu->agent->refusal));
	} else if (cupti->failure) {
		refuse(gpu, xstrdup(cupti->failure));
	} else if (cupti->stage == CUPTI_UNLINKED && agent_source_is_used(gpu->agent)) {
		cupti_session_link(cupti, &gpu->agent->link, process);
	} else if (cupti->stage == CUPTI_IDLE && may_start(gpu) && for_window &&
		   !gpu->windows->open) {
		if (!claim_room(gpu))
			return;
		if (!cupti->began_ns)
			log_notice("pid %d: starting CUPTI; a torch.profiler that runs in the "
				   "trainer meanwhile may get no GPU events, then or later",
				   process->pid);
		cupti_session_start(cupti);
	}
}

static void finish(struct gpu_source *gpu, struct recording *recording)
{
	struct gpu_reader *reader = &gpu->cupti.reader;

	gpu_reader_hand_over(reader, recording);
	recording->gpu.is_pending = false;
	if (reader->complete_until_ns < recording->end.time_ns)
		vec_push(&recording->warnings,
			 xasprintf(
				 "the GPU timeline may lack what was launched in the window's last "
				 "%.0f ms: %s",
				 (double)(recording->end.time_ns -
					  max_u64(reader->complete_until_ns,
						  recording->begin.time_ns)) /
					 (double)NS_PER_MS,
				 gpu->cupti.early_end ? gpu->cupti.early_end
						      : "CUPTI did not hand it over in time"));
	messages_add_if(
		&recording->warnings, reader->spool->error,
		"the GPU timeline ends early: the scratch directory (TMPDIR) could not take more");
	messages_add_if(&recording->warnings, reader->spoilt_ns >= recording->begin.time_ns,
			"something in the trainer wrote over CUPTI's records; more are lost than "
			"counted, and "
			"some may be wrong");
	messages_add_if(&recording->warnings, reader->names_dropped,
			"the trainer has too many different kernels, so later ones have no name");
}

/* Returns whether CUPTI should go on for a window that has closed. */
static bool finish_recordings(struct gpu_source *gpu, enum gpu_demand demand)
{
	const struct cupti_session *cupti = &gpu->cupti;
	uint64_t patience_ns = demand >= GPU_LEAVING
				       ? HURRIED_FINISH_NS
				       : FINISH_NS + pace_percentile(&gpu->windows->pace.all, 50);
	bool waits = false;

	vec_for_each (each, &gpu->windows->queue) {
		struct recording *recording = *each;

		if (!recording->gpu.is_pending)
			continue;

		/* Stopping gets the rest, but would spoil the window that is under way. */
		bool is_overdue = clock_now_ns() > recording->end.time_ns + patience_ns;

		if (cupti->reader.complete_until_ns >= recording->end.time_ns ||
		    cupti->ended_ns != NEVER || (is_overdue && demand == GPU_FOR_WINDOW))
			finish(gpu, recording);
		else
			waits |= !is_overdue;
	}
	return waits;
}

static void choose_probes(struct gpu_source *gpu, enum gpu_demand demand)
{
	const struct content *content = &gpu->launches.probes->options.programs.content;
	bool for_window = demand == GPU_FOR_WINDOW, *wanted = gpu->launches.wanted;
	bool may_use_cupti = demand < GPU_LEAVING && !gpu->refusal;
	bool lacks_cupti =
		gpu->refusal || (gpu->windows->open && gpu->cupti.stage != CUPTI_RECORDING);

	/* Beside CUPTI they give the Python stack of a launch outside any operator. */
	wanted[LAUNCH_CALLS] = (may_use_cupti && !is_in_use(gpu)) ||
			       (for_window && (lacks_cupti || content_needs_python(content)));
	wanted[LAUNCH_WAITS] =
		wanted[LAUNCH_CALLS] || for_window; /* CUPTI tells only of their ends */
	wanted[LAUNCH_GRAPHS] = may_use_cupti || for_window;
	wanted[LAUNCH_COLLECTIVES] = for_window;
	launch_probes_poll(&gpu->launches);
}

static void update_state(struct gpu_source *gpu)
{
	uint64_t first_call_ns = gpu->driver_since_ns + FIRST_CALL_NS;

	gpu->state = launch_probes_state(&gpu->launches);
	if (gpu->refusal)
		return;
	if (is_in_use(gpu))
		probe_state_join(&gpu->state,
				 gpu->cupti.link ? &gpu->cupti.state : probe_set_state(NULL));
	else if (gpu->driver_since_ns && clock_now_ns() < first_call_ns)
		gpu->state.complete_since_ns = NEVER;
}

void gpu_source_poll(struct gpu_source *gpu, enum gpu_demand demand)
{
	struct cupti_session *cupti = &gpu->cupti;

	if (!gpu->is_enabled)
		return;
	if (demand < GPU_LEAVING)
		launch_probes_look(&gpu->launches, false);
	if (!gpu->driver_since_ns && gpu->launches.has_driver)
		gpu->driver_since_ns = clock_now_ns();
	if (cupti->link && gpu->uses_graphs)
		cupti_session_control(cupti)->uses_graphs = true;
	cupti_session_poll(cupti, demand >= GPU_LEAVING, demand == GPU_TRAINER_GONE);
	if (!finish_recordings(gpu, demand) && demand != GPU_FOR_WINDOW &&
	    cupti->stage == CUPTI_RECORDING)
		cupti_session_stop(cupti);
	if (demand < GPU_LEAVING && is_in_use(gpu) && !gpu->refusal)
		prepare_cupti(gpu, demand == GPU_FOR_WINDOW);
	choose_probes(gpu, demand);
	update_state(gpu);
}

static const char *why_no_timeline(const struct gpu_source *gpu)
{
	if (!gpu->is_enabled)
		return "--activities leaves it out";
	if (!gpu->used_since_ns)
		return gpu->driver_since_ns
			       ? "the process has CUDA's driver, but no call of it returned"
			       : "the process uses no GPU";
	if (!gpu->driver_since_ns)
		return "the process calls CUDA, but has no driver";
	return gpu->refusal ? gpu->refusal : "no CUDA call had returned when the window began";
}

/* ROCm's and Intel's drivers, which have no probes here, map these devices into a process. */
static bool uses_other_gpu(const struct process *process)
{
	cleanup(mappings_free) struct mappings mappings;

	mappings_read(process, &mappings);
	vec_for_each (mapping, &mappings.list) {
		if (starts_with(mapping->path, "/dev/kfd") ||
		    starts_with(mapping->path, "/dev/dri/"))
			return true;
	}
	return false;
}

void gpu_source_close_window(struct gpu_source *gpu, struct recording *recording)
{
	const struct process *process = gpu->launches.probes->process;
	bool is_of_other_make = !gpu->used_since_ns && uses_other_gpu(process);
	const struct cupti_session *cupti = &gpu->cupti;

	recording->gpu.is_pending = cupti->began_ns &&
				    cupti->began_ns <= recording->begin.time_ns &&
				    recording->begin.time_ns < cupti->ended_ns;
	recording->has_unseen_gpu =
		is_of_other_make ||
		(!gpu->is_enabled && process_has_library(process, GPU_DRIVER) > 0);
	messages_add_if(&recording->not_measured,
			recording->has_unseen_gpu &&
				gpu->launches.probes->options.programs.content.with_flops,
			"FLOP/s: the operators may only have launched their work on a GPU");
	if (gpu->is_enabled) {
		launch_probes_look(&gpu->launches, true);
		launch_probes_describe(&gpu->launches, recording);
	}
	if (!recording->gpu.is_pending)
		vec_push(&recording->not_measured,
			 xasprintf("GPU timeline: %s", is_of_other_make
							       ? "only NVIDIA's GPUs are recorded"
							       : why_no_timeline(gpu)));
	messages_add_if(
		&recording->warnings, !recording->gpu.is_pending && is_in_use(gpu) && !gpu->refusal,
		"this window has launch probes only: it began before CUPTI could be started");
	if (recording->gpu.is_pending && gpu->risk)
		vec_push(&recording->warnings, xasprintf("CUPTI was used although %s", gpu->risk));
}

bool gpu_source_is_over(const struct gpu_source *gpu)
{
	return cupti_session_is_over(&gpu->cupti) && launch_probes_gone(&gpu->launches);
}
