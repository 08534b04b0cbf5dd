#include "capture/recorder.h"

#include "base/clock.h"
#include "target/waits.h"

#define PYTHON_NODE "N5torch8autograd6PyNodeE"
#define ACCUMULATE_GRAD "N5torch8autograd14AccumulateGradE"

void recorder_init_markers(struct recorder *recorder, struct steps *steps,
			   struct stack_reader *stacks, const struct process *process)
{
	recorder->spool.fd = -1;
	recorder->stacks = stacks;
	recorder->classes.process = process;
	recorder->markers_since_ns = recorder->operators_since_ns = NEVER;
	recorder->spans = (struct open_spans){
		.steps = steps, .spool = &recorder->spool, .stacks = &stacks->table};
}

int recorder_init(struct recorder *recorder, struct steps *steps, struct stack_reader *stacks,
		  const struct process *process)
{
	recorder_init_markers(recorder, steps, stacks, process);
	return spool_open(&recorder->spool);
}

void recorder_deinit(struct recorder *recorder)
{
	open_spans_deinit(&recorder->spans);
	spool_close(&recorder->spool);
	collectives_deinit(&recorder->collectives);
	classes_free(&recorder->classes);
	vec_free(&recorder->sites);
}

static int compare_sites(const void *a, const void *b)
{
	return COMPARE(((const struct operator_site *)a)->address,
		       ((const struct operator_site *)b)->address);
}

void recorder_set_operators(struct recorder *recorder, const struct sites *sites,
			    const struct library *library)
{
	recorder->site_names = &sites->operators;
	vec_for_each (site, &sites->list)
		vec_push(&recorder->sites,
			 (struct operator_site){
				 .address = (uint32_t)library_address_of(library, site->offset),
				 .stack_used = site->stack_used,
				 .name = site->name,
				 .role = site->role,
			 });
	if (recorder->sites.count)
		qsort(recorder->sites.items, recorder->sites.count, sizeof(struct operator_site),
		      compare_sites);
}

static void write_gap(struct recorder *recorder, struct spool_gap gap, uint64_t now_ns)
{
	gap.header = (struct rec_header){.size = sizeof(gap), .kind = SPOOL_GAP, .time_ns = now_ns};
	gap.since_ns = recorder->latest_ns;
	if ((gap.lost || gap.lost_markers) && recorder->spans.spooling)
		spool_append(&recorder->spool, &gap.header);
}

void recorder_note_losses(struct recorder *recorder, uint32_t lost, uint32_t lost_markers,
			  uint64_t now_ns)
{
	struct spool_gap gap = {
		.lost = counter_advance(&recorder->lost, lost),
		.lost_markers = counter_advance(&recorder->lost_markers, lost_markers),
	};

	write_gap(recorder, gap, now_ns);
	if (gap.lost_markers)
		open_spans_abandon(&recorder->spans, recorder->latest_ns, now_ns);
}

void recorder_note_gap(struct recorder *recorder, uint32_t lost, uint64_t since_ns, uint64_t now_ns)
{
	uint64_t earlier_ns = recorder->latest_ns - min_u64(recorder->latest_ns, since_ns);

	write_gap(recorder, (struct spool_gap){.lost = lost, .operators_earlier_ns = earlier_ns},
		  now_ns);
}

/* The start of a spool record for the same instant as a ring record. */
static struct rec_header header_for(const struct rec_header *source, enum spool_kind kind,
				    size_t size)
{
	return (struct rec_header){(uint16_t)size, kind, source->tid, source->time_ns};
}

static void write_failed_read(struct recorder *recorder, const struct rec_header *source)
{
	struct rec_header record = header_for(source, SPOOL_FAILED_READ, sizeof(record));

	spool_append(&recorder->spool, &record);
}

static const struct operator_site *site_of(const struct recorder *recorder,
					   const struct rec_operator *hit)
{
	const struct operator_site key = {.address = hit->site};

	return bsearch(&key, recorder->sites.items, recorder->sites.count, sizeof(key),
		       compare_sites);
}

static void write_hit(struct recorder *recorder, const struct rec_operator *hit,
		      const struct operator_site *site, size_t input_bytes)
{
	struct spool_frame frame = {
		.header = header_for(&hit->header,
				     site->role == SITE_OPERATOR_EXIT ? SPOOL_EXIT : SPOOL_ENTER,
				     sizeof(frame) + input_bytes),
		.sp = hit->sp + site->stack_used,
		.name = site->name,
	};

	if (recorder->agent_names) {
		const struct name *name = names_get(recorder->site_names, site->name);

		frame.name = names_add(recorder->agent_names, name->text, name->length);
	}
	spool_append_parts(&recorder->spool, &frame.header, sizeof(frame), hit + 1, input_bytes);
}

static void on_operator(struct recorder *recorder, const struct rec_operator *hit)
{
	const struct operator_site *site = site_of(recorder, hit);

	if (site)
		write_hit(recorder, hit, site, hit->header.size - sizeof(*hit));
}

static void on_node(struct recorder *recorder, const struct rec_node *hit)
{
	const struct operator_site *site = site_of(recorder, &hit->hit);
	bool evaluated = site && site->role == SITE_NODE_ENTER;
	struct spool_node node = {
		.header = header_for(&hit->hit.header, evaluated ? SPOOL_NODE : SPOOL_LINK,
				     sizeof(node)),
		.address = hit->node,
	};

	if (evaluated)
		write_hit(recorder, &hit->hit, site, 0);
	if (recorder->stacks->worker) /* its nodes' addresses may be the trainer's too */
		return;
	node.class_name = classes_of_vtable(&recorder->classes, hit->vtable);
	if (node.class_name == NAME_NONE) {
		write_failed_read(recorder, &node.header);
		return;
	}

	const char *class = names_get(&recorder->classes.names, (uint32_t)node.class_name)->text;
	uint32_t python_class =
		strcmp(class, PYTHON_NODE) == 0
			? classes_of_python_type(&recorder->classes, hit->python_type)
			: NAME_NONE;

	/* The one class whose number is known proves the place. */
	recorder->sequences_wrong |=
		strcmp(class, ACCUMULATE_GRAD) == 0 && hit->sequence != NO_SEQUENCE;
	if (python_class != NAME_NONE)
		node.class_name = python_class;
	node.sequence = hit->sequence;
	spool_append(&recorder->spool, &node.header);
}

static void on_floats(struct recorder *recorder, const struct rec_floats *floats)
{
	struct spool_floats record = {
		.header = header_for(&floats->header, SPOOL_FLOATS, sizeof(record)),
		.saved = floats->saved};

	memcpy(record.registers, floats->registers, sizeof(record.registers));
	spool_append(&recorder->spool, &record.header);
}

void recorder_add_block(struct recorder *recorder, const struct rec_memory *block)
{
	struct spool_memory record = {header_for(&block->header, SPOOL_MEMORY, sizeof(record)),
				      block->address, block->is_free ? 0 : block->size};

	if (block->address && (block->is_free || block->size))
		spool_append(&recorder->spool, &record.header);
}

static void on_stack(struct recorder *recorder, const struct rec_stack *stack)
{
	bool failed = false;
	struct spool_stack record = {header_for(&stack->header, SPOOL_STACK, sizeof(record)),
				     stack_reader_read(recorder->stacks, stack, &failed),
				     stack->cause};

	if (failed && stack->cause >= STACK_SAMPLE) /* it met a frame that was being set up */
		return;
	if (failed)
		write_failed_read(recorder, &stack->header);
	if (stack->cause == STACK_MARKER) {
		recorder->spans.lead_in_tid = stack->header.tid;
		recorder->spans.lead_in_offset = spool_offset(&recorder->spool);
	}
	spool_append(&recorder->spool, &record.header);
}

void recorder_add_trainers_stack(struct recorder *recorder, const struct rec_stack *stack)
{
	struct worker_memory *worker = recorder->stacks->worker;

	recorder->stacks->worker = NULL;
	on_stack(recorder, stack);
	recorder->stacks->worker = worker;
}

static void on_site(struct recorder *recorder, const struct rec_stack *stack)
{
	bool failed = false;
	uint32_t call = stack_reader_read(recorder->stacks, stack, &failed);

	open_spans_note_site(&recorder->spans, stack->header.tid, failed ? 0 : call,
			     failed ? (struct loop_objects){0} : loop_objects_of(recorder->stacks));
}

static void on_state(struct recorder *recorder, const struct rec_state *state)
{
	const struct state_details *details = &state->details;
	struct spool_state record = {header_for(&state->header, SPOOL_STATE, sizeof(record)),
				     details->waker, details->change, details->flags,
				     wait_kind_of(details, stack_reader_python(recorder->stacks))};

	spool_append(&recorder->spool, &record.header);
}

void recorder_note_resident(struct recorder *recorder, uint64_t bytes, uint64_t now_ns)
{
	struct spool_resident record = {
		{.size = sizeof(record), .kind = SPOOL_RESIDENT, .time_ns = now_ns}, bytes};

	spool_append(&recorder->spool, &record.header);
}

static void write_unchanged(struct recorder *recorder, const struct rec_header *source,
			    enum spool_kind kind)
{
	struct rec_header header = header_for(source, kind, source->size);

	spool_append_parts(&recorder->spool, &header, sizeof(header), source + 1,
			   source->size - sizeof(header));
}

/* Records that matter only within a window. */
static void on_bulk(struct recorder *recorder, const struct rec_header *record)
{
	if (record->kind == REC_OPERATOR)
		on_operator(recorder, (const void *)record);
	else if (record->kind == REC_FLOATS)
		on_floats(recorder, (const void *)record);
	else if (record->kind == REC_NODE)
		on_node(recorder, (const void *)record);
	else if (record->kind == REC_MEMORY)
		recorder_add_block(recorder, (const void *)record);
	else if (record->kind == REC_STACK)
		on_stack(recorder, (const void *)record);
	else if (record->kind == REC_DEVICE_MEMORY)
		write_unchanged(recorder, record, SPOOL_DEVICE_MEMORY);
	else if (record->kind == REC_CUDA)
		write_unchanged(recorder, record, SPOOL_CUDA);
	else if (record->kind == REC_STATE)
		on_state(recorder, (const void *)record);
	else if (record->kind == REC_COLLECTIVE)
		collectives_begin(&recorder->collectives, (const void *)record);
	else
		write_failed_read(recorder, record);
}

static void on_catch(struct recorder *recorder, const struct rec_marker *marker)
{
	struct spool_frame frame = {
		.header = header_for(&marker->header, SPOOL_UNWIND, sizeof(frame)),
		.sp = marker->sp};

	if (recorder->spans.spooling)
		spool_append(&recorder->spool, &frame.header);
	open_spans_follow(&recorder->spans, marker);
}

static void on_marker(struct recorder *recorder, const struct rec_marker *marker)
{
	struct label_exit *learned = &recorder->label_exit;

	switch (marker->role) {
	case SITE_LABEL_HELD:
		learned->held_agreed += open_spans_has_label(&recorder->spans, marker->object);
		break;
	case SITE_LABEL_END:
		if (open_spans_end_label(&recorder->spans, marker->object, marker->header.time_ns,
					 marker->outcome))
			label_exit_saw_end(learned, marker->object, marker->caller);
		break;
	case SITE_LABEL_RELEASE:
		if (!open_spans_end_label(&recorder->spans, marker->object, marker->header.time_ns,
					  marker->outcome))
			learned->release_agreed +=
				label_objects_match(marker->object, learned->last_ended);
		break;
	case SITE_AGENT:
		break;
	case SITE_GLOO_END:
		collectives_end(&recorder->collectives, marker,
				recorder->agent_names ? NULL : &recorder->spool);
		break;
	case SITE_CATCH:
		on_catch(recorder, marker);
		break;
	default:
		open_spans_follow(&recorder->spans, marker);
	}
}

static bool is_stack_for(const struct rec_header *record, enum stack_cause cause)
{
	return record->kind == REC_STACK && ((const struct rec_stack *)record)->cause == cause;
}

void recorder_handle(void *context, const struct rec_header *record)
{
	struct recorder *recorder = context;
	const struct rec_marker *marker = (const void *)record;
	bool is_marker = record_is_marker(record);
	uint32_t lost = ((const struct rec_bulk *)record)->lost;

	if (record->time_ns < recorder->markers_since_ns)
		return;
	recorder->spans.spooling = record->time_ns >= recorder->operators_since_ns;
	if (record->kind == REC_OPERATOR) {
		recorder->operator_hits++;
		recorder->latest_hit_ns = record->time_ns;
	}
	if (is_marker || lost != recorder->lost)
		recorder_note_losses(recorder, lost,
				     is_marker ? marker->lost_markers : recorder->lost_markers,
				     record->time_ns);

	if (record->kind == REC_LABEL)
		open_spans_begin_label(&recorder->spans, (const void *)record);
	else if (record->kind == REC_MARKER)
		on_marker(recorder, marker);
	else if (is_stack_for(record, STACK_SITE))
		on_site(recorder, (const void *)record);
	else if (is_stack_for(record, STACK_TRIAL))
		stack_reader_read(recorder->stacks, (const void *)record, &(bool){false});
	else if (recorder->spans.spooling)
		on_bulk(recorder, record);
	recorder->latest_ns = max_u64(recorder->latest_ns, record->time_ns);
}
