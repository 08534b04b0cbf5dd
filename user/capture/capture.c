#include "capture/capture.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "capture/capture_state.h"

/* How long a trainer that is importing torch may take to run its constructors. */
#define LOADING_NS (30 * NS_PER_S)

/* For a safe point at which to load the agent, unless --step-timeout is shorter. */
#define SAFE_POINT_NS (10 * NS_PER_S)

/* For the first two steps, which show whether steps are quick. */
#define PACE_WAIT_NS (250 * NS_PER_MS)

/* Attaching that takes longer is waiting for something slow. */
#define PROMPT_ATTACH_NS (250 * NS_PER_MS)

/* How often the room below the memory limit is read. */
#define ROOM_INTERVAL_NS (50 * NS_PER_MS)

#define TRAINER_EXITED "the trainer exited"

static void renew_operators(struct capture *capture)
{
	probe_set_renew(capture->probes.sets[GROUP_OPERATORS]);
	capture->window_probes.complete_since_ns = NEVER; /* or a window may open at once */
}

/* A launched trainer had run next to nothing when its probes were narrowed to what had run. */
static bool was_narrowed_too_soon(const struct capture *capture)
{
	const struct windows *windows = &capture->windows;

	return windows->options.from_start && windows->begun == 1 && !windows->open &&
	       probe_set_plan(capture->probes.sets[GROUP_OPERATORS])->narrowing ==
		       NARROWING_FOR_MEMORY;
}

static void on_boundary(void *context, struct moment at, struct step_role role)
{
	struct capture *capture = context;

	if (!role.is_aside)
		capture->recorder.operator_hits = 0;
	if (capture->windows.pace.all.added)
		memory_guard_settle(capture->probes.guard);
	if (was_narrowed_too_soon(capture))
		renew_operators(capture);
	gpu_source_boundary(&capture->gpu);
	windows_boundary(&capture->windows, at, role);
}

static void on_revise(void *context, struct step_role role)
{
	windows_revise(&((struct capture *)context)->windows, role);
}

static void on_restart(void *context)
{
	windows_restart(&((struct capture *)context)->windows);
}

static bool has_ended(void *context, uint32_t tid)
{
	return !process_has_thread(&((struct capture *)context)->process, tid);
}

static void on_step(void *context, uint64_t number, enum step_action action)
{
	progress_step(&((struct capture *)context)->progress, number, action);
}

static void on_window_closed(void *context, struct recording *recording)
{
	struct capture *capture = context;

	open_spans_snapshot(&capture->recorder.spans, recording);
	ranges_snapshot(&capture->agent.stream.ranges, recording);
	workers_describe(&capture->workers, recording);
	collectives_describe(&capture->recorder.collectives, recording);
	details_close_window(&capture->details, &capture->probes, recording);
	/* One rank of several keeps its probes: the others may be in their next window already. */
	if (capture_note_unused(capture, recording) &&
	    !(capture->cohort && capture->cohort->members.count > 1))
		renew_operators(capture);
	gpu_source_close_window(&capture->gpu, recording);
	recording->spool_end = spool_offset(&capture->recorder.spool);
	recording->wall_offset_ns = (int64_t)(clock_wall_ns() - clock_now_ns());
}

/* Returns whether the agent has records to be read. */
static bool check_agent(struct capture *capture)
{
	if (!agent_source_has_lapsed(&capture->agent))
		return capture->agent.session;
	if (capture->windows.open)
		windows_cut(&capture->windows,
			    (struct moment){capture->agent.stream.read_until_ns,
					    spool_offset(&capture->recorder.spool)},
			    "profbpf was held up for so long that the agent stopped");
	capture->window_probes.complete_since_ns = capture->recorder.operators_since_ns = NEVER;
	agent_source_stop(&capture->agent);
	return false;
}

static void on_record(void *context, const struct rec_header *record)
{
	struct capture *capture = context;
	const struct rec_marker *marker = (const void *)record;

	if (!workers_admit(&capture->workers, record, &capture->details.stacks.worker) ||
	    (record->kind == REC_MARKER && marker->role == SITE_FUNCTION &&
	     !function_watch_is_call(&capture->function, marker)))
		return;
	if (check_agent(capture))
		agent_stream_precede(&capture->agent.stream, record);
	if (record->kind == REC_CUDA && gpu_source_follow(&capture->gpu, (const void *)record))
		capture->window_probes.complete_since_ns = NEVER;
	recorder_handle(&capture->recorder, record);
}

int capture_start(struct process *process, const struct job *job,
		  const struct capture_options *options, struct cohort *cohort,
		  struct capture **ret)
{
	struct capture *capture = xcalloc(1, sizeof(*capture));

	capture->started_ns = clock_now_ns();
	capture->process = *process;
	*process = (struct process){.pidfd = -1, .dir = -1, .memory = -1};
	process = &capture->process;

	capture->inject = options->inject;
	capture->max_window_bytes = options->max_window_bytes;
	capture->window_probes = capture->no_operators = *probe_set_state(NULL);
	capture->steps = steps_create(
		options->step,
		(struct steps_listener){on_boundary, on_revise, on_restart, capture, has_ended});
	windows_init(&capture->windows, &options->windows, &capture->window_probes,
		     (struct windows_listener){on_step, on_window_closed, capture});
	capture->progress = (struct progress){
		.process = process, .steps = capture->steps, .windows = &capture->windows};
	capture->recorder.spool.fd = -1;

	capture->details.content = options->content;
	capture->details.content.sizes_collectives = job->rank >= 0;
	workers_init(&capture->workers, &capture->probes, &capture->details);
	capture->function.name = options->step.mode == STEP_FUNCTION ? options->step.name : NULL;
	capture->member = (struct member){.windows = &capture->windows,
					  .steps = capture->steps,
					  .spans = &capture->recorder.spans};
	capture->cohort = cohort;
	if (cohort)
		cohort_join(cohort, &capture->member);

	struct probes_options probing = {.programs = {.method = options->method,
						      .content = capture->details.content,
						      .handler = on_record,
						      .context = capture,
						      .watches_function = capture->function.name},
					 .wake = options->wake,
					 .is_starting = options->windows.from_start,
					 .budget = options->budget};
	int error = probes_init(&capture->probes, process, &probing);

	if (!error)
		error = recorder_init(&capture->recorder, capture->steps, &capture->details.stacks,
				      process);
	gpu_source_init(&capture->gpu, options->inject, &capture->probes, &capture->agent,
			&capture->windows);
	if (error)
		capture_destroy(&capture);
	*ret = capture;
	return error;
}

void capture_destroy(struct capture **capture)
{
	if (!*capture)
		return;
	if ((*capture)->cohort)
		cohort_leave((*capture)->cohort, &(*capture)->member);
	function_watch_deinit(&(*capture)->function);
	workers_deinit(&(*capture)->workers);
	gpu_source_deinit(&(*capture)->gpu);
	agent_source_deinit(&(*capture)->agent);
	details_deinit(&(*capture)->details);
	probes_deinit(&(*capture)->probes);
	recorder_deinit(&(*capture)->recorder);
	windows_deinit(&(*capture)->windows);
	steps_destroy(&(*capture)->steps);
	process_close(&(*capture)->process);
	free(*capture);
	*capture = NULL;
}

/* Returns how far the records have been read. One that is unfinished holds back all behind it. */
static struct moment drain(struct capture *capture)
{
	struct programs *programs = capture->probes.programs;
	struct agent_stream *stream = &capture->agent.stream;
	uint64_t now_ns = clock_now_ns();
	struct probe_counters before = programs_counters(programs);
	uint32_t dropped = capture->agent.session ? agent_pool_dropped(&stream->pool) : 0;
	bool drained = programs_drain(programs, NEVER);

	if (drained)
		recorder_note_losses(&capture->recorder, before.lost, before.lost_markers, now_ns);
	if (check_agent(capture) && drained)
		agent_stream_catch_up(stream, now_ns, dropped);
	return (struct moment){max_u64(drained ? now_ns : 0, capture->recorder.latest_ns),
			       spool_offset(&capture->recorder.spool)};
}

/* `reason` is NULL if the schedule is over already. */
void capture_stop(struct capture *capture, const char *reason)
{
	if (capture->stopped)
		return;

	struct moment at = drain(capture);
	struct windows *windows = &capture->windows;

	capture->stopped = true;
	windows->ending = true;
	steps_flush(capture->steps);
	if (reason && !windows->done && !windows_cut(windows, at, reason))
		log_message(windows->cycle ? LOG_INFO : LOG_ERROR, "pid %d: %s before %s",
			    capture->process.pid, reason,
			    windows->cycle ? "the next window"
					   : "the first window, so there is no trace");
	if (capture->cohort)
		cohort_leave(capture->cohort, &capture->member);
	function_watch_deinit(&capture->function);
	agent_source_stop(&capture->agent);
	probes_leave(&capture->probes);
}

void capture_cancel(struct capture *capture)
{
	capture_stop(capture, NULL);
	windows_deinit(&capture->windows);
	capture->windows.open = false;
	capture->windows.done = true;
}

bool capture_has_begun(const struct capture *capture)
{
	return capture->windows.last.time_ns || capture->windows.made;
}

const struct process *capture_process(const struct capture *capture)
{
	return &capture->process;
}

/*
 * Where steps are so quick that the first window would come before its probes, attaching includes
 * placing them, and steps count from then. That keeps the schedule's numbers.
 */
static void begin_counting(struct capture *capture, bool want_operators)
{
	if (capture->function.name && !capture->function.was_found)
		return;
	if (want_operators && capture->window_probes.complete_since_ns == NEVER &&
	    !capture->gpu.is_watching)
		return;

	uint64_t now_ns = clock_now_ns();

	if (!want_operators && !capture->windows.options.from_start &&
	    capture->windows.pace.all.added < 2 &&
	    now_ns - capture->recorder.markers_since_ns < PACE_WAIT_NS)
		return;
	capture->member.ready_ns = now_ns;
	if (!capture->cohort)
		windows_start(&capture->windows, now_ns);
	if (capture->windows.options.from_start)
		steps_mark_start(capture->steps,
				 (struct moment){now_ns, spool_offset(&capture->recorder.spool)});
	log_info("pid %d: attached to %s in %" PRIu64 " ms", capture->process.pid,
		 capture->process.name, (now_ns - capture->started_ns) / NS_PER_MS);
}

/* A recording describes its operators' source when it is taken, so none may be waiting. */
static void load_agent_if_needed(struct capture *capture)
{
	const struct window_options *options = &capture->windows.options;

	if (!capture->agent.probes && !capture->stopped && !capture->windows.queue.count &&
	    (capture->inject == INJECT_ALWAYS || gpu_source_needs_agent(&capture->gpu)))
		agent_source_init(&capture->agent, &capture->probes, &capture->recorder,
				  min_u64(options->step_timeout_ns,
					  options->from_start ? LOADING_NS : SAFE_POINT_NS));
}

static const struct probe_state *operator_state(struct capture *capture, bool wanted)
{
	struct probe_state *none = &capture->no_operators;
	uint64_t now_ns = clock_now_ns();

	if (!capture->details.content.without_operators)
		return agent_source_is_used(&capture->agent)
			       ? &capture->agent.state
			       : probe_set_state(capture->probes.sets[GROUP_OPERATORS]);
	none->complete_since_ns = wanted ? min_u64(none->complete_since_ns, now_ns) : NEVER;
	none->first_placed_ns = min_u64(none->first_placed_ns, none->complete_since_ns);
	none->last_removed_ns = wanted ? NEVER : min_u64(none->last_removed_ns, now_ns);
	return none;
}

static bool trainer_is_gone(const struct capture *capture)
{
	return process_has_ended(&capture->process) ||
	       programs_counters(capture->probes.programs).execs;
}

static bool follows_workers(const struct capture *capture)
{
	const struct content *content = &capture->details.content;

	return capture->details.has_python && !content->without_workers &&
	       !content->without_operators;
}

static int watch_function(struct capture *capture)
{
	if (!capture->details.has_python)
		return log_error(-ENOTSUP,
				 "pid %d: --step function: needs CPython 3.9 to 3.14, with the GIL",
				 capture->process.pid);
	return function_watch_poll(&capture->function, &capture->details.stacks.python,
				   programs_fd(capture->probes.programs, PROGRAM_FUNCTION),
				   capture->windows.options.step_timeout_ns);
}

static void update_states(struct capture *capture, bool want_operators)
{
	struct probes *probes = &capture->probes;
	struct recorder *recorder = &capture->recorder;
	struct probe_state *state = &capture->window_probes;
	bool was_armed = state->complete_since_ns != NEVER;

	*state = details_poll(&capture->details, probes, operator_state(capture, want_operators));
	recorder->operators_since_ns = state->complete_since_ns;
	recorder->markers_since_ns =
		probe_set_state(probes->sets[GROUP_MARKERS])->complete_since_ns;
	recorder->spans.lacks_sites = capture->details.prepared && !capture->details.has_python;

	if (capture->stopped)
		gpu_source_poll(&capture->gpu,
				trainer_is_gone(capture) ? GPU_TRAINER_GONE : GPU_LEAVING);
	else
		gpu_source_poll(&capture->gpu,
				want_operators ? GPU_FOR_WINDOW : GPU_BETWEEN_WINDOWS);
	probe_state_join(state, &capture->gpu.state);
	if (follows_workers(capture)) {
		workers_poll(&capture->workers, want_operators, capture->windows.open);
		probe_state_join(state, &capture->workers.state);
	}
	if (gpu_source_needs_agent(&capture->gpu) && !capture->gpu.cupti.began_ns &&
	    windows_drop_timed(&capture->windows))
		log_info("pid %d: it uses the GPU now, so the window begins anew with CUPTI",
			 capture->process.pid);
	if (was_armed != (state->complete_since_ns != NEVER))
		log_debug("pid %d: window probes %s", capture->process.pid,
			  was_armed ? "removed" : "placed");
}

static void poll_probes(struct capture *capture, uint64_t now_ns)
{
	struct probes *probes = &capture->probes;
	struct recorder *recorder = &capture->recorder;
	struct agent_source *agent = &capture->agent;
	const struct content *content = &capture->details.content;

	load_agent_if_needed(capture);

	bool has_source = agent_source_prepare(agent), was_ready = probes_ready(probes);
	bool ready = !capture->stopped && has_source && was_ready &&
		     details_prepare(&capture->details, probes,
				     now_ns - capture->started_ns < LOADING_NS);
	bool want_operators =
		ready && windows_want_operators(&capture->windows, now_ns, recorder->operator_hits);
	int error = probes_poll(probes, &recorder->label_exit, want_operators);

	if (!error && !capture->stopped && agent_source_is_used(agent))
		error = agent_source_poll(agent, content,
					  want_operators && !content->without_operators);
	if (!error && ready && capture->function.name)
		error = watch_function(capture);
	if (capture_uses_agents_events(capture))
		recorder->agent_names = &agent->stream.events.operators;
	if (!recorder->sites.count)
		recorder_set_operators(recorder, &probes->found[QUERY_OPERATORS],
				       &probes->libraries[LIBRARY_TORCH]);
	update_states(capture, want_operators);

	if (error == -ESRCH) {
		capture_stop(capture, TRAINER_EXITED);
	} else if (error) {
		windows_cut(&capture->windows, drain(capture), "probing failed");
		capture_stop(capture, NULL);
	} else if (ready && !capture->stopped && !capture->member.ready_ns) {
		begin_counting(capture, want_operators);
	} else if (!was_ready && probes_ready(probes)) {
		eventfd_write(probes->options.wake, 1);
	}
}

/* Waiting for an epoch or a phase has no limit, as long as the steps can show one. */
static bool waits_in_vain(const struct capture *capture, uint64_t now_ns)
{
	const struct windows *windows = &capture->windows;

	return (windows->options.epoch_limit || windows->options.evaluates) &&
	       !windows->fell_back && steps_rule(capture->steps) &&
	       !steps_follow_fetches(capture->steps) &&
	       now_ns - min_u64(now_ns, windows->origin_ns) > windows->options.step_timeout_ns;
}

static bool window_is_full(const struct capture *capture)
{
	if (!capture->windows.open)
		return false;

	struct moment begin = (*vec_last(&capture->windows.queue))->begin;

	return spool_offset(&capture->recorder.spool) - begin.spool_offset +
		       gpu_reader_bytes_since(&capture->gpu.cupti.reader, begin.time_ns) >=
	       capture->max_window_bytes;
}

/* The job's own needs change, and what a window gathers may be charged to the same cgroup. */
static bool room_has_run_out(struct capture *capture)
{
	uint64_t now_ns = clock_now_ns();

	if (capture->stopped || now_ns < capture->room_due_ns)
		return false;
	capture->room_due_ns = now_ns + ROOM_INTERVAL_NS;
	return memory_guard_is_pressed(
		capture->probes.guard,
		capture->windows.open ? memory_for_rendering(capture_backlog(capture).bytes) : 0);
}

static bool scratch_is_full(const struct capture *capture)
{
	const struct spool *of_gpu = capture->gpu.cupti.reader.spool;

	return capture->recorder.spool.error || (of_gpu && of_gpu->error);
}

static void note_resident(struct capture *capture, uint64_t now_ns)
{
	if (!capture->windows.open || now_ns < capture->resident_due_ns)
		return;
	capture->resident_due_ns = now_ns + CAPTURE_POLL_MS * NS_PER_MS;
	recorder_note_resident(&capture->recorder, process_anonymous_bytes(&capture->process),
			       now_ns);
}

/*
 * While a trace is due, a second heavy job could get the trainer's CPU. But the workers' probes and
 * an agent wait for these to go, and one that is hit is idle no more.
 */
static bool lets_probes_linger(const struct capture *capture)
{
	struct probe_set *const *sets = capture->probes.sets;

	return (capture->is_saving || capture->windows.queue.count) && !capture->cohort &&
	       workers_gone(&capture->workers) && !sets[GROUP_AGENT] &&
	       capture->recorder.latest_hit_ns <=
		       probe_set_state(sets[GROUP_OPERATORS])->last_removed_ns;
}

void capture_poll(struct capture *capture)
{
	struct windows *windows = &capture->windows;

	if (process_has_ended(&capture->process))
		capture_stop(capture, TRAINER_EXITED);
	else if (programs_counters(capture->probes.programs).execs)
		capture_stop(capture, "the trainer replaced itself with another program");
	else if (scratch_is_full(capture))
		capture_stop(capture, SCRATCH_FULL);
	else if (window_is_full(capture))
		capture_stop(capture, "the window reached its size limit (--max-window)");
	else if (room_has_run_out(capture))
		capture_stop(capture, "the job came too near its cgroup's memory limit");

	if (!capture->stopped) {
		uint64_t polled_ns = clock_now_ns();
		struct moment read_until = drain(capture);

		windows_tick(windows, read_until);

		uint64_t now_ns = clock_now_ns();

		/* The spool counts as whole up to its latest time: none may overtake the ring. */
		if (read_until.time_ns >= polled_ns)
			note_resident(capture, read_until.time_ns);
		/* Records that wait in memory would be lost if another writer filled the disk. */
		if (windows->open)
			spool_flush(&capture->recorder.spool);
		progress_tick(&capture->progress, now_ns);
		if (waits_in_vain(capture, now_ns))
			capture_stop(capture, "epochs and phases need a DataLoader on the loop's "
					      "thread, and none fetched within --step-timeout");
		if (windows->done && !windows->queue.count)
			capture_stop(capture, NULL);
	}
	probe_set_linger(capture->probes.sets[GROUP_OPERATORS], lets_probes_linger(capture));
	poll_probes(capture, clock_now_ns());
}

bool capture_wants_prompt_poll(const struct capture *capture)
{
	uint64_t now_ns = clock_now_ns();

	if (capture->member.ready_ns)
		return windows_are_finishing(&capture->windows, now_ns) ||
		       agent_source_awaits_stacks(&capture->agent);
	/* The search for a function spins during each poll, and placing needs the CPU. */
	return !capture->function.name &&
	       !probe_set_is_changing(capture->probes.sets[GROUP_OPERATORS]) &&
	       now_ns - capture->started_ns < PROMPT_ATTACH_NS;
}

bool capture_is_over(const struct capture *capture)
{
	return capture->stopped && !capture->windows.queue.count && probes_gone(&capture->probes) &&
	       gpu_source_is_over(&capture->gpu) && workers_gone(&capture->workers);
}
