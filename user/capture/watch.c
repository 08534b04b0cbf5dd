/*
 * The probes that pair labels fire for every autograd node, so a watch keeps them only while they
 * are teaching it the cheap way (label_exit.h). A trainer whose labels are too rare for that, or
 * whose torch cannot be learned, is watched by its backward passes alone.
 */
#include "capture/watch.h"

#include <errno.h>

#include "base/clock.h"
#include "capture/probes.h"
#include "capture/recorder.h"
#include "capture/sampler.h"

/* Learning pauses after so many steps, or ends of other things, with no label. */
#define IDLE_STEPS 3
#define IDLE_ENDS 50000
#define MAX_PAUSES 8

/* It is given up after this long and so many labels. */
#define LEARNING_NS (10 * NS_PER_S)
#define LEARNING_LABELS 200

/* A loop fetches at a few places. */
#define MAX_SITE_CALLS 4096

/* Whatever a trainer sends, it gets a tenth of the loop's time, and loses only its own records. */
#define LOOP_SHARE 10
#define LONGEST_TURN_NS (250 * NS_PER_MS)
#define MAX_LINE_TABLE (256U << 10)

struct learning {
	uint64_t first_label_ns, labels;
	uint64_t idle_steps, idle_ends;
	unsigned pauses;
};

struct watch {
	struct watch_options options;
	struct probes probes;
	struct steps *steps;
	struct stack_reader sites;
	struct stack_log stacks;
	struct sampler sampler;
	uint32_t sampled_tid;
	struct learning learning;
	bool is_ready, has_python;

	struct watched_step step; /* that is under way; it begins at 0 if that was not seen */
	struct step_totals totals;
	struct watch_counts counts;
	uint32_t hits, lost;
	uint64_t repaid_ns; /* when its share will have made up for the time that it has had */

	struct recorder recorder; /* last: most of it is a spool's buffer, which is never touched */
};

static void on_boundary(void *context, struct moment at, struct step_role role)
{
	struct watch *watch = context;
	struct watched_step *step = &watch->step;
	struct step_totals totals = steps_totals(watch->steps);

	step->end_ns = at.time_ns;
	step->data_ns = totals.data_ns - watch->totals.data_ns;
	step->backward_ns = totals.backward_ns - watch->totals.backward_ns;
	step->knows_data = steps_follow_fetches(watch->steps);
	if (!step->phase && (step->backward_ns || !step->knows_data))
		step->phase = PHASE_TRAIN;
	if (step->begin_ns && step->begin_ns < step->end_ns)
		watch->options.step(watch->options.context, step);
	*step = (struct watched_step){.begin_ns = at.time_ns, .phase = role.phase};
	watch->totals = totals;
	watch->learning.idle_steps++;
}

static void on_revise(void *context, struct step_role role)
{
	((struct watch *)context)->step.phase = role.phase;
}

static void on_restart(void *context)
{
	((struct watch *)context)->step.begin_ns = 0;
}

static bool has_ended(void *context, uint32_t tid)
{
	return !process_has_thread(((struct watch *)context)->probes.process, tid);
}

/* Returns whether the label's end will be seen. */
static bool note_label(struct watch *watch, uint64_t time_ns)
{
	struct learning *learning = &watch->learning;
	const struct probes *probes = &watch->probes;

	learning->idle_steps = learning->idle_ends = 0;
	if (!learning->labels++)
		learning->first_label_ns = time_ns;
	return probes->pairing_dropped ||
	       time_ns >= probe_set_state(probes->sets[GROUP_LABEL_PAIRING])->complete_since_ns;
}

static void on_record(void *context, const struct rec_header *record)
{
	struct watch *watch = context;
	const struct rec_marker *marker = (const void *)record;
	bool is_marker = record_is_marker(record);

	if (record->kind == REC_STACK && ((const struct rec_stack *)record)->cause != STACK_SITE) {
		stack_log_add(&watch->stacks, (const void *)record);
		return;
	}
	if (record->kind == REC_LABEL && !note_label(watch, record->time_ns))
		return;
	if (is_marker && marker->lost_markers != watch->recorder.lost_markers)
		watch->step.begin_ns = 0; /* it may be two */
	watch->learning.idle_ends += is_marker && marker->role == SITE_LABEL_END;
	recorder_handle(&watch->recorder, record);
}

int watch_start(struct process *process, const struct watch_options *options, struct watch **ret)
{
	struct watch *watch = xcalloc(1, sizeof(*watch));
	struct probes_options probing = {
		.programs = {.method = options->method,
			     .content = {.only_steps = true, .without_gpu = true},
			     .handler = on_record,
			     .context = watch},
		.wake = options->wake};

	watch->options = *options;
	watch->sites.max_calls = MAX_SITE_CALLS;
	watch->steps = steps_create(
		(struct step_choice){.phases = ALL_PHASES, .is_live = true},
		(struct steps_listener){on_boundary, on_revise, on_restart, watch, has_ended});
	recorder_init_markers(&watch->recorder, watch->steps, &watch->sites, process);

	int error = probes_init(&watch->probes, process, &probing);

	if (error)
		watch_destroy(&watch);
	*ret = watch;
	return error;
}

void watch_destroy(struct watch **watch)
{
	if (!*watch)
		return;
	sampler_close(&(*watch)->sampler);
	probes_deinit(&(*watch)->probes);
	recorder_deinit(&(*watch)->recorder);
	stack_log_deinit(&(*watch)->stacks);
	stack_reader_deinit(&(*watch)->sites);
	steps_destroy(&(*watch)->steps);
	free(*watch);
	*watch = NULL;
}

static void tend_learning(struct watch *watch, uint64_t now_ns)
{
	struct learning *learning = &watch->learning;
	struct label_exit *learned = &watch->recorder.label_exit;
	struct probes *probes = &watch->probes;

	/* A label that a future ends stays open, which is cheaper than pairing them all. */
	if (learned->other_exit_seen && !probes->release_sought)
		*learned = (struct label_exit){0};
	learned->other_exit_seen = false;
	if (learning->labels > LEARNING_LABELS && now_ns > learning->first_label_ns + LEARNING_NS)
		learning->pauses = MAX_PAUSES;

	bool pauses = !probes->pairing_dropped &&
		      (learning->pauses >= MAX_PAUSES || learning->idle_steps >= IDLE_STEPS ||
		       learning->idle_ends >= IDLE_ENDS);

	if (pauses && !probes->pairing_suspended) {
		learning->pauses++;
		open_spans_abandon_labels(&watch->recorder.spans, watch->recorder.latest_ns);
	}
	probes->pairing_suspended = pauses;
}

static void prepare_python(struct watch *watch)
{
	struct probe_settings *settings = programs_settings(watch->probes.programs);

	watch->has_python = !watch->probes.python_error;
	watch->sites.python = watch->probes.python;
	if (!watch->has_python)
		return;
	watch->sites.classes.process = watch->probes.process;
	watch->sites.python.max_line_table = MAX_LINE_TABLE;
	watch->stacks.python = watch->sites.python;
	settings->python = watch->sites.python.layout;
	settings->python.module_call = 1; /* no frame's, so that no module is read */
	settings->stop_iteration = watch->sites.python.stop_iteration;
	settings->recording = true;
}

static void tend_sampler(struct watch *watch)
{
	uint32_t tid = watch_loop_thread(watch);

	if (!watch->has_python || !watch->options.stack_rate || tid == watch->sampled_tid)
		return;
	watch->sampled_tid = tid;
	sampler_close(&watch->sampler);
	if (process_has_thread(watch->probes.process, tid))
		sampler_open_thread(&watch->sampler, tid,
				    programs_fd(watch->probes.programs, PROGRAM_SAMPLES),
				    NS_PER_S / watch->options.stack_rate);
	sampler_run(&watch->sampler, true);
}

static void drain(struct watch *watch, uint64_t now_ns)
{
	watch->repaid_ns = max_u64(watch->repaid_ns, now_ns);

	uint64_t owed_ns = (watch->repaid_ns - now_ns) / LOOP_SHARE;
	uint64_t began_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);

	if (owed_ns >= LONGEST_TURN_NS)
		return;
	programs_drain(watch->probes.programs, now_ns + LONGEST_TURN_NS - owed_ns);
	watch->repaid_ns += LOOP_SHARE * (clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) - began_ns);
}

static void follow(struct watch *watch)
{
	uint64_t now_ns = clock_now_ns();

	drain(watch, now_ns);
	tend_learning(watch, now_ns);
	if (watch->is_ready)
		tend_sampler(watch);
}

int watch_poll(struct watch *watch)
{
	struct probes *probes = &watch->probes;
	struct probe_counters counters = programs_counters(probes->programs);
	bool is_gone = counters.execs || process_has_ended(probes->process);

	watch->counts.hits += counter_advance(&watch->hits, counters.hits);
	watch->counts.lost += counter_advance(&watch->lost, counters.lost);
	if (is_gone)
		watch_stop(watch);
	if (!probes->leaving)
		follow(watch);

	int error = probes_poll(probes, &watch->recorder.label_exit, false);

	if (error)
		watch_stop(watch);
	if (!watch->is_ready && !probes->leaving && probes_ready(probes)) {
		prepare_python(watch);
		watch->recorder.markers_since_ns = clock_now_ns();
		watch->is_ready = true;
	}
	return is_gone ? -ESRCH : error;
}

void watch_stop(struct watch *watch)
{
	sampler_close(&watch->sampler);
	probes_leave(&watch->probes);
}

bool watch_is_over(const struct watch *watch)
{
	return watch->probes.leaving && probes_gone(&watch->probes);
}

bool watch_is_ready(const struct watch *watch)
{
	return watch->is_ready;
}

int watch_bell(const struct watch *watch)
{
	return programs_bell(watch->probes.programs);
}

struct watch_counts watch_counts(const struct watch *watch)
{
	return watch->counts;
}

const struct stack_log *watch_stacks(const struct watch *watch)
{
	return &watch->stacks;
}

uint32_t watch_loop_thread(const struct watch *watch)
{
	uint32_t tid = steps_loop_thread(watch->steps);

	return tid ? tid : (uint32_t)watch->probes.process->pid;
}
