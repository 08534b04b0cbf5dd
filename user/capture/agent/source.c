#include "capture/agent/source.h"

#include <errno.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"

/* It takes milliseconds, unless the trainer is stopped. */
#define ANSWER_NS (30 * NS_PER_S)

/* A window waits this long for the label probes that would slow every operator to go. */
#define PAIRING_NS (250 * NS_PER_MS)

/* And this long for BPF to meet a module: until then each stack costs the trainer a probe hit. */
#define FIRST_MODULE_NS (20 * NS_PER_MS)

/* Its code, its thread's stack and each thread's tables. */
#define AGENT_BYTES (2 * MB)

static void enter(struct agent_source *source, enum agent_stage stage)
{
	source->stage = stage;
	source->since_ns = clock_now_ns();
}

static uint64_t elapsed_ns(const struct agent_source *source)
{
	return clock_now_ns() - source->since_ns;
}

void agent_source_init(struct agent_source *source, struct probes *probes,
		       struct recorder *recorder, uint64_t timeout_ns)
{
	source->stage = STAGE_LOADING;
	source->probes = probes;
	source->claims[PAYER_TRAINER] = source->claims[PAYER_PROFBPF] = -1;
	source->loading = (struct agent_loading){.process = probes->process,
						 .torch = &probes->libraries[LIBRARY_TORCH],
						 .timeout_ns = timeout_ns};
	source->state = *probe_set_state(NULL);
	agent_stream_init(&source->stream, recorder, process_clock_offset_ns(probes->process));
}

static void release_claims(struct agent_source *source)
{
	for (size_t i = 0; source->probes && i < ARRAY_SIZE(source->claims); i++)
		fd_close(&source->claims[i]);
}

void agent_source_deinit(struct agent_source *source)
{
	release_claims(source);
	agent_source_stop(source);
	agent_stream_deinit(&source->stream);
	agent_link_close(&source->link);
	free(source->refusal);
}

static void give_up(struct agent_source *source, char *reason)
{
	const struct process *process = source->probes->process;

	release_claims(source);
	source->refusal = reason;
	if (!process_has_ended(process))
		log_info("pid %d: " AGENT_REFUSED "%s", process->pid, reason);
	agent_link_close(&source->link);
	source->stage = STAGE_UNUSED;
}

static uint32_t abilities_for(const struct content *content)
{
	return AGENT_OPERATORS | AGENT_SEQUENCES | (content->record_shapes ? AGENT_INPUTS : 0) |
	       (content_needs_python(content) ? AGENT_STACKS : 0);
}

/* The pool is charged to profbpf, which reserves it. */
static bool claim_memory(struct agent_source *source)
{
	const uint64_t bytes[] = {[PAYER_TRAINER] = AGENT_BYTES,
				  [PAYER_PROFBPF] = (uint64_t)AGENT_CHUNKS * AGENT_CHUNK_BYTES};

	struct placing_budget *budget = source->probes->options.budget;
	size_t others = budget->has_judged_agents ? 0 : budget->ranks - 1;

	for (enum payer payer = 0; payer < ARRAY_SIZE(bytes) && !budget->lacks_room_for_agents;
	     payer++) {
		uint64_t margin =
			budget->has_judged_agents ? 0 : probes_memory_margin(source->probes);

		source->claims[payer] = memory_guard_claim(
			source->probes->guard, payer, bytes[payer], margin + others * bytes[payer]);
		budget->lacks_room_for_agents = source->claims[payer] < 0;
	}
	budget->has_judged_agents = true;
	return !budget->lacks_room_for_agents;
}

static void load(struct agent_source *source)
{
	if (source->loading.stage == LOADING_NOT_BEGUN && !claim_memory(source)) {
		give_up(source, xstrdup(memory_guard_reason(source->probes->guard)));
		return;
	}

	char *reason = NULL;
	int error = agent_loading_poll(&source->loading, &source->link, &reason);

	if (error == -EAGAIN)
		return;
	agent_loading_deinit(&source->loading);
	if (error) {
		give_up(source, reason);
		return;
	}
	/* This also ends the session of a profbpf that has just died. */
	agent_link_request(&source->link, (struct agent_request){0});
	enter(source, STAGE_GREETING);
}

static void greet(struct agent_source *source)
{
	const struct agent_control *control = &source->link.memory->control;
	const struct content *content = &source->probes->options.programs.content;

	if (!agent_link_is_answered(&source->link)) {
		if (elapsed_ns(source) > source->loading.timeout_ns)
			give_up(source, xstrdup("it does not answer"));
	} else if (abilities_for(content) & ~control->abilities) {
		give_up(source, xstrdup("it does not know this torch's RecordFunction"));
	} else if (probes_use_agent(source->probes, control->hook)) {
		give_up(source, xstrdup("its code is not where it says"));
	} else {
		source->probes->agent_sees_allocations = content->profile_memory &&
							 !content->without_operators &&
							 (control->abilities & AGENT_ALLOCATIONS);
		enter(source, STAGE_IDLE);
	}
}

bool agent_source_prepare(struct agent_source *source)
{
	if (source->stage == STAGE_LOADING)
		load(source);
	else if (source->stage == STAGE_GREETING)
		greet(source);
	return source->stage != STAGE_LOADING && source->stage != STAGE_GREETING;
}

static int start(struct agent_source *source, const struct content *content)
{
	struct probe_settings *settings = programs_settings(source->probes->programs);
	struct python_layout python = settings->python;
	struct agent_link *link = &source->link;
	/* Since the greeting, the probe on frees may have turned out to be missing. */
	bool sees_blocks = source->probes->agent_sees_allocations && content->profile_memory;
	uint32_t extras = (kernel_trusts_cpu_counter() ? AGENT_QUICK_CLOCK : 0) |
			  (sees_blocks ? AGENT_ALLOCATIONS : 0);
	int error = agent_link_reserve(link, link->memory->chunks, sizeof(link->memory->chunks));

	if (error)
		return error;
	release_claims(source); /* the memory shows in the usage now */
	source->session = agent_link_new_session(&source->link);
	agent_stream_begin(&source->stream, source->link.memory, source->session);
	settings->agent_dropped = source->link.address + offsetof(struct agent_memory, ring.lost);
	python.module_call = 0;
	source->reads_stacks = false;
	agent_link_request(&source->link,
			   (struct agent_request){.python = python,
						  .session = source->session,
						  .wanted = abilities_for(content) | extras,
						  .tensors = settings->tensors});
	enter(source, STAGE_STARTING);
	source->state.first_placed_ns = min_u64(source->state.first_placed_ns, source->since_ns);
	source->state.last_removed_ns = NEVER;
	return 0;
}

void agent_source_stop(struct agent_source *source)
{
	agent_loading_deinit(&source->loading);
	if (!agent_source_is_used(source))
		source->stage = STAGE_UNUSED;
	if (!source->session)
		return;
	if (source->reads_stacks)
		log_debug("pid %d: the agent has read %" PRIu64 " stacks",
			  source->probes->process->pid, source->stream.own_stacks);
	source->session = 0;
	source->state.complete_since_ns = NEVER;
	source->probes->pairing_suspended = source->stream.ends_labels = false;
	agent_stream_end(&source->stream);
	agent_link_request(&source->link, (struct agent_request){0});
	enter(source, STAGE_STOPPING);
}

/*
 * With a callback in place every operator ends a RecordFunction, and so hits a probe that pairs
 * labels (label_exit.h). The agent sees the same ends for nothing, so it takes over meanwhile.
 */
static void relieve_pairing(struct agent_source *source)
{
	struct agent_stream *stream = &source->stream;
	const struct label_exit *learned = &stream->recorder->label_exit;

	if (label_exit_is_proven(learned))
		stream->ends_labels = false;
	else if (label_exit_trusts_held(learned) && ranges_cover_labels(&stream->ranges) &&
		 sites_have(&source->probes->found[QUERY_MARKERS], SITE_LABEL_HELD))
		source->probes->pairing_suspended = stream->ends_labels = true;
}

static void hand_over_stacks(struct agent_source *source)
{
	const struct stack_reader *stacks = source->stream.recorder->stacks;

	if (source->reads_stacks || !stacks->has_read_module)
		return;
	source->reads_stacks = true;
	__atomic_store_n(&source->link.memory->control.request.python.module_call,
			 stacks->module_call, __ATOMIC_RELAXED);
	log_debug("pid %d: the agent may read stacks", source->probes->process->pid);
}

bool agent_source_awaits_stacks(const struct agent_source *source)
{
	return source->session && !source->reads_stacks && elapsed_ns(source) < FIRST_MODULE_NS &&
	       programs_settings(source->probes->programs)->with_stacks;
}

static void record(struct agent_source *source, bool wanted)
{
	struct probes *probes = source->probes;
	struct probe_state *state = &source->state;

	if (!wanted) {
		state->complete_since_ns = NEVER;
		probes->pairing_suspended = false;
		if (probes_see_labels_end(probes))
			agent_source_stop(source);
		return;
	}
	relieve_pairing(source);
	hand_over_stacks(source);
	if (state->complete_since_ns == NEVER && !agent_source_awaits_stacks(source) &&
	    (probe_set_is_lifted(probes->sets[GROUP_LABEL_PAIRING]) ||
	     elapsed_ns(source) > PAIRING_NS)) {
		state->complete_since_ns = clock_now_ns();
		state->placing_took_ns = min_u64(elapsed_ns(source), PAIRING_NS);
	}
}

int agent_source_poll(struct agent_source *source, const struct content *content, bool wanted)
{
	pid_t pid = source->probes->process->pid;

	agent_link_beat(&source->link);
	if (source->stage == STAGE_STARTING || source->stage == STAGE_STOPPING) {
		if (!agent_link_is_answered(&source->link))
			return elapsed_ns(source) < ANSWER_NS
				       ? 0
				       : log_error(-ETIME, "pid %d: the agent does not answer",
						   pid);
		log_debug("pid %d: agent %s", pid, source->session ? "started" : "stopped");
		enter(source, source->session ? STAGE_RECORDING : STAGE_IDLE);
		if (!source->session)
			source->state.last_removed_ns = source->since_ns;
		if (!(source->link.memory->control.abilities & AGENT_ALLOCATIONS))
			source->probes->agent_sees_allocations = false;
	}
	if (source->stage == STAGE_RECORDING)
		record(source, wanted);
	if (source->stage != STAGE_IDLE || !wanted)
		return 0;
	/* Reserving the pool holds the loop for up to 70 ms, in which those probes could not go. */
	return probes_await_pairing(source->probes) ? 0 : start(source, content);
}

void agent_source_describe(const struct agent_source *source, struct recording *recording)
{
	const struct agent_events *events = &source->stream.events;

	recording->from_agent = recording->has_sequences = true;
	recording->operators = &events->operators;
	recording->classes = &events->classes;
	messages_add_if(&recording->not_measured,
			source->stream.inputs_dropped_ns >= recording->begin.time_ns,
			"the inputs of some operators: they have too many");
	messages_add_if(&recording->warnings, events->names_dropped,
			"the trainer made too many different names, so later ones share one");
	messages_add_if(&recording->warnings, source->stream.spoilt_ns >= recording->begin.time_ns,
			"something in the trainer wrote over the agent's records; more are lost "
			"than counted, and some may be wrong");
}
