/* Hands a finished window on, with all that is known about it. */
#include "capture/capture_state.h"
#include "target/site_limits.h"

#define MAX_NAMED_OPERATORS 20

/* Ends the recording where the spool does. */
static void cut_to_spool(struct recording *recording, const struct spool *spool)
{
	uint64_t end_ns = max_u64(recording->begin.time_ns,
				  min_u64(recording->end.time_ns, spool->stored_until_ns));

	recording->partial = SCRATCH_FULL;
	recording->spool_end = spool->stored;
	recording->end.time_ns = end_ns;
	while (recording->steps.count && vec_last(&recording->steps)->begin_ns >= end_ns)
		recording->steps.count--;
	if (recording->steps.count && vec_last(&recording->steps)->end_ns > end_ns) {
		vec_last(&recording->steps)->end_ns = end_ns;
		vec_last(&recording->steps)->whole = false;
	}
}

static char *describe_missed(const struct names *operators, const struct sites *woken,
			     const char *narrower)
{
	cleanup(names_free) struct names missed = {0};
	struct text_buffer buffer;
	FILE *text = text_buffer_open(&buffer);

	vec_for_each (site, &woken->list) {
		if (site->role != SITE_OPERATOR_ENTER)
			continue;

		const struct name *name = names_get(operators, site->name);

		names_add(&missed, name->text, name->length);
	}
	fprintf(text,
		"%s left out some operators that have run since, so calls of these may be missing",
		narrower);
	for (uint32_t i = 0; i < missed.list.count && i < MAX_NAMED_OPERATORS; i++)
		fprintf(text, "%s %s", i ? "," : ":", names_get(&missed, i)->text);
	if (missed.list.count > MAX_NAMED_OPERATORS)
		fprintf(text, " and %zu more", missed.list.count - MAX_NAMED_OPERATORS);
	return text_buffer_close(&buffer);
}

bool capture_note_unused(const struct capture *capture, struct recording *recording)
{
	const struct probes *probes = &capture->probes;
	const struct probe_set *set = probes->sets[GROUP_OPERATORS];
	const struct probe_plan *plan = probe_set_plan(set);
	cleanup(sites_free) struct sites woken = {0};

	if (capture->details.content.without_operators || agent_source_is_used(&capture->agent))
		return false;
	recording->is_narrowed = plan->narrowing || probe_set_omission(set);
	if (probe_set_omission(set)) {
		vec_push(&recording->not_measured, xstrdup("operators: " NEAR_LIMIT));
		vec_push(&recording->warnings,
			 xstrdup("no operator was probed, because " NEAR_LIMIT));
		return false;
	}
	if (!plan->narrowing)
		return false;

	bool can_tell = probe_plan_list_woken(plan, &woken);

	vec_push(&recording->not_measured,
		 xasprintf("operators that the trainer had not run when it was probed (%s)%s",
			   narrowing_describe(plan->narrowing, BUDGET_RANK, probes->guard),
			   can_tell && !woken.list.count ? "; none has run since" : ""));
	messages_add_if(&recording->warnings, !can_tell,
			"operators may be missing: the trainer ended before profbpf could tell "
			"whether any that were left unprobed had run");
	if (woken.list.count)
		vec_push(&recording->warnings,
			 describe_missed(&probes->found[QUERY_OPERATORS].operators, &woken,
					 plan->narrowing == NARROWING_ASKED
						 ? "--only-used-operators"
						 : "narrowing the probes"));
	return woken.list.count;
}

static void describe_probes(const struct capture *capture, struct recording *recording)
{
	recording->operators = &capture->probes.found[QUERY_OPERATORS].operators;
	recording->classes = &capture->recorder.classes.names;
	recording->has_sequences = !capture->recorder.sequences_wrong;
	site_limits_of_operators(capture->probes.found, recording->content.record_shapes,
				 &recording->not_measured);
	if (!recording->has_sequences)
		vec_push(&recording->not_measured,
			 xstrdup("sequence numbers: this torch's autograd node layout is unknown"));
	if (capture->agent.refusal && capture->inject == INJECT_ALWAYS)
		vec_push(&recording->warnings,
			 xasprintf(AGENT_REFUSED "%s", capture->agent.refusal));
}

static void describe(struct capture *capture, struct recording *recording)
{
	const char *rule = steps_rule(capture->steps);
	char *slowing = function_watch_warning(&capture->function);
	messages *limits = &recording->not_measured;

	recording->spool = capture->recorder.spool.fd;
	recording->stacks = &capture->details.stacks.table;
	recording->content = capture->details.content;
	recording->has_states = !capture->details.lacks_states;
	recording->pid = capture->process.pid;
	gethostname(recording->host_name, sizeof(recording->host_name) - 1);
	memcpy(recording->process_name, capture->process.name, sizeof(recording->process_name));
	process_list_threads(&capture->process, &recording->threads);
	recording_settle_threads(recording, steps_loop_thread(capture->steps));

	recording->step_rule = xstrdup(rule ? rule : "none: no step markers were seen");

	if (slowing)
		vec_push(&recording->warnings, slowing);
	messages_add_if(&recording->warnings, steps_labels_overlap(capture->steps),
			"the labels of --step overlap, so a step is the time from one's beginning "
			"to the next one's; the table has their own times");
	messages_add_if(&recording->warnings, steps_have_rivals(capture->steps),
			"several threads make steps; only one thread's are counted, and the "
			"others' work lies within them");
	if (capture->windows.fell_back)
		vec_push(&recording->warnings, xstrdup("this is a time window, because no step "
						       "ended in time (--step-timeout)"));
	if (capture->member.is_adrift)
		vec_push(&recording->warnings,
			 xstrdup("the ranks' steps may be numbered differently: they met in no "
				 "backward pass that an optimizer's step followed"));
	if (capture->cohort && capture->cohort->has_parted)
		vec_push(&recording->warnings, xstrdup("the ranks' steps differ: only some of them "
						       "have run another phase than training"));
	if (recording->content.without_operators)
		vec_push(limits, xstrdup("operators: --activities leaves them out"));
	if (capture_uses_agents_events(capture))
		agent_source_describe(&capture->agent, recording);
	else
		describe_probes(capture, recording);
	site_limits_of_markers(capture->probes.found, limits);
	messages_append(limits, &capture->details.limits);
}

struct backlog capture_backlog(const struct capture *capture)
{
	const struct spool *spool = &capture->recorder.spool;
	uint64_t end = spool_offset(spool);
	uint64_t offset = capture->windows.queue.count
				  ? capture->windows.queue.items[0]->begin.spool_offset
				  : end;

	return (struct backlog){spool->fd, offset, end - offset};
}

bool capture_has_recording(const struct capture *capture)
{
	return capture->windows.queue.count > capture->windows.open;
}

int capture_claim_rendering(const struct capture *capture)
{
	return memory_guard_claim(capture->probes.guard, PAYER_PROFBPF,
				  memory_for_rendering(capture_backlog(capture).bytes), 0);
}

struct recording *capture_take(struct capture *capture)
{
	struct spool *spool = &capture->recorder.spool;
	struct recording *recording = windows_take(&capture->windows, clock_now_ns(),
						   steps_settled(capture->steps), capture->stopped);

	if (!recording)
		return NULL;
	capture->is_saving = true;
	steps_freeze(capture->steps);
	spool_flush(spool);
	if (spool->error && recording->spool_end >= spool->stored)
		cut_to_spool(recording, spool);
	describe(capture, recording);
	return recording;
}

void capture_give_back(struct capture *capture, struct recording **recording)
{
	gpu_reader_release(&capture->gpu.cupti.reader, (*recording)->end.time_ns);
	spool_release(&capture->recorder.spool, (*recording)->end.spool_offset);
	capture->is_saving = false;
	recording_free(recording);
}
