#include "analysis/activity.h"

#include "analysis/gpu_activity.h"
#include "base/clock.h"

/* Autograd's own thread takes no longer than this from one node to the next. */
#define NODE_GAP_NS NS_PER_MS

/* A call that takes this long has waited for the GPU; a launch takes microseconds. */
#define SHORTEST_WAIT_NS (20 * NS_PER_US)

/* Python takes no longer than this from one of a model's operators to the next. */
#define SAVING_GAP_NS NS_PER_MS

#define LONG_CALL_NS (5 * NS_PER_MS)
#define LONG_OPERATOR_NS NS_PER_MS

/* What a span hands down to those inside it. */
struct context {
	uint32_t line;
	bool in_data, in_backward, in_operator;
};

void activity_init(struct activity *activity, struct timeline *timeline)
{
	*activity = (struct activity){
		.timeline = timeline,
		.growth.timeline = timeline,
		.lines = {.stacks = timeline->recording->stacks, .names = &timeline->names}};
}

void activity_deinit(struct activity *activity)
{
	for (int layer = 0; layer < LAYER_COUNT; layer++)
		vec_free(&activity->layers[layer]);
	vec_free(&activity->samples);
	vec_free(&activity->collectives);
	vec_free(&activity->contexts);
	vec_free(&activity->updates);
	vec_free(&activity->nodes);
	vec_free(&activity->waits);
	vec_free(&activity->gloo);
	map_free(&activity->fetchers);
	map_free(&activity->modules);
	map_free(&activity->engines);
	map_free(&activity->python_lines);
	lines_deinit(&activity->lines);
	growth_deinit(&activity->growth);
}

/* Of a call named "path(line): function"; 0 if it is a library's. */
static uint32_t python_line_of(struct activity *activity, const struct span *span, const char *name)
{
	uint64_t *known = map_at(&activity->python_lines, span->name + UINT64_C(1));
	struct frame_parts parts;

	if (!*known && stack_table_parse(name, &parts) && !python_is_library(name)) {
		cleanup_free char *path = xasprintf("%.*s", (int)parts.file_length, name);
		cleanup_free char *text =
			xasprintf("%s:%d %s", basename(path), parts.line, parts.name);

		*known = 2 + timeline_add_name(activity->timeline, text);
	}
	*known = max_u64(*known, 1);
	return (uint32_t)*known - 1;
}

/* Without stacks, the outermost operator's name stands in for a line. */
static void find_line(struct activity *activity, const struct span *span, const char *name,
		      struct context *context)
{
	uint32_t line = 0;

	if (span->kind == SPAN_PYTHON)
		line = python_line_of(activity, span, name);
	else if (span->kind == SPAN_OPERATOR || span_is_gpu_call(span))
		line = lines_of(&activity->lines,
				span_is_gpu_call(span) ? span->cuda.stack : span->call.stack)
			       .name;
	if (line)
		context->line = line;
	else if (!context->line && span->kind == SPAN_OPERATOR && !starts_with(name, BATCH_LABEL))
		context->line = span->name + 1;
}

/*
 * Operators that follow each other are one run, until a step or one of its parts ends or begins.
 * So does a pause after what a checkpoint calls before it writes: detach, and for a GPU copy_.
 */
static void add_to_run(struct activity *activity, struct interval whole, const char *name)
{
	intervals *runs = &activity->layers[LAYER_FORWARD];
	bool has_saved =
		activity->may_be_saving && whole.begin_ns > vec_last(runs)->end_ns + SAVING_GAP_NS;

	activity->left_nodes = true;
	activity->may_be_saving =
		strcmp(name, "aten::detach") == 0 || strcmp(name, "aten::copy_") == 0;
	if (runs->count && whole.begin_ns < activity->run_ends_ns && !has_saved &&
	    whole.begin_ns >= vec_last(runs)->begin_ns) {
		vec_last(runs)->end_ns = whole.end_ns;
		return;
	}

	const struct step *step = timeline_step_at(activity->timeline, whole.begin_ns);

	vec_push(runs, whole);
	activity->run_ends_ns = step ? step->end_ns : NEVER;
}

static void add_part(struct activity *activity, intervals *list, struct interval whole)
{
	vec_push(list, whole);
	activity->run_ends_ns = 0;
	activity->left_nodes = true;
}

static void add_loop_span(struct activity *activity, const struct span *span, const char *name,
			  struct context *context)
{
	struct interval whole = {
		.begin_ns = span->begin_ns, .end_ns = span->end_ns, .line = context->line};
	intervals *layers = activity->layers;

	if (starts_with(name, BATCH_LABEL)) {
		add_part(activity, &layers[LAYER_DATA], whole);
		context->in_data = true;
	} else if (span->kind == SPAN_LABEL && starts_with(name, "Optimizer.")) {
		add_part(activity, &activity->updates, whole);
	} else if (span->kind == SPAN_BACKWARD) {
		add_part(activity, &layers[LAYER_BACKWARD], whole);
		context->in_backward = true;
	} else if (span->kind == SPAN_COLLECTIVE || starts_with(name, "c10d::") ||
		   starts_with(name, "nccl:")) {
		intervals_add(&layers[LAYER_COMMUNICATION], whole);
	} else if (span->kind == SPAN_NODE || span->kind == SPAN_STEP) {
		activity->run_ends_ns = 0;
	} else if (span->kind == SPAN_OPERATOR) {
		if (!context->in_operator && !context->in_data && !context->in_backward)
			add_to_run(activity, whole, name);
	}
}

static void add_node(struct activity *activity, const struct span *span)
{
	struct interval *last = activity->nodes.count ? vec_last(&activity->nodes) : NULL;

	if (span->tid != recording_loop_thread(activity->timeline->recording, span->begin_ns))
		*map_at(&activity->engines, span->tid) += span->end_ns - span->begin_ns;
	if (last && !activity->left_nodes && span->begin_ns >= last->begin_ns &&
	    span->begin_ns <= last->end_ns + NODE_GAP_NS &&
	    timeline_step_at(activity->timeline, span->begin_ns) ==
		    timeline_step_at(activity->timeline, last->begin_ns))
		last->end_ns = max_u64(last->end_ns, span->end_ns);
	else
		vec_push(&activity->nodes,
			 (struct interval){.begin_ns = span->begin_ns, .end_ns = span->end_ns});
	activity->left_nodes = false;
}

/* Of the threads that feed the GPU: the loop's, and autograd's. */
static void add_feeding_span(struct activity *activity, const struct span *span, const char *name,
			     const struct context *context)
{
	struct interval whole = {span->begin_ns, span->end_ns, .line = context->line};
	uint64_t duration_ns = span->end_ns - span->begin_ns;

	if (span->kind == SPAN_CUDA && duration_ns >= SHORTEST_WAIT_NS &&
	    (strstr(name, "Synchronize") || strstr(name, "Memcpy")))
		vec_push(&activity->waits, whole);
	else if (span->kind == SPAN_OPERATOR && !context->in_operator &&
		 duration_ns >= LONG_OPERATOR_NS)
		vec_push(&activity->layers[LAYER_LONG_OPERATOR], whole);
}

static void note_contents(struct activity *activity, const struct span *span, const char *name)
{
	if (span->kind == SPAN_OPERATOR) {
		activity->has_shapes |= span->call.inputs && starts_with(name, "aten::");
		activity->has_stacks |= span->call.stack != 0;
	}
	activity->has_workers |= starts_with(name, BATCH_LABEL "_MultiProcessing");
}

void activity_add(struct activity *activity, const struct span *span)
{
	const struct recording *recording = activity->timeline->recording;
	const char *name = names_get(&activity->timeline->names, span->name)->text;
	bool is_of_loop = span->tid == recording_loop_thread(recording, span->begin_ns);

	activity->contexts.count = min_u64(activity->contexts.count, span->depth);

	struct context context =
		activity->contexts.count ? *vec_last(&activity->contexts) : (struct context){0};

	if (span->kind == SPAN_DEVICE) {
		gpu_activity_add(activity, span, name, context.line);
		return;
	}
	if (span->kind == SPAN_MEMORY) {
		growth_add(&activity->growth, span, context.line);
		return;
	}
	find_line(activity, span, name, &context);
	if (span->kind == SPAN_CUDA && span->end_ns - span->begin_ns >= LONG_CALL_NS &&
	    activity->timeline->gpu.details.list.count)
		vec_push(&activity->layers[LAYER_LONG_CALL],
			 (struct interval){span->begin_ns, span->end_ns, .line = span->name + 1});
	if (span->kind == SPAN_NODE)
		add_node(activity, span);
	else if (span->kind == SPAN_MODULE && !(span->flags & SPAN_UNMEASURED))
		*map_at(&activity->modules, span->name + UINT64_C(1)) +=
			span->end_ns - span->begin_ns;
	else if (starts_with(name, "gloo:") && !(span->flags & SPAN_CONTINUED))
		vec_push(&activity->gloo,
			 (struct interval){.begin_ns = span->begin_ns, .end_ns = span->end_ns});
	context.in_backward |= span->kind == SPAN_NODE;
	if (activity->timeline->gpu.details.list.count && (is_of_loop || context.in_backward))
		add_feeding_span(activity, span, name, &context);
	if (is_of_loop)
		add_loop_span(activity, span, name, &context);
	else if (starts_with(name, BATCH_LABEL))
		*map_at(&activity->fetchers, span->tid + UINT64_C(1)) = true;
	note_contents(activity, span, name);
	if (span->kind == SPAN_OPERATOR && !(span->flags & SPAN_UNMEASURED) &&
	    !recording_worker(recording, span->tid))
		*(context.in_data ? &activity->data_operators : &activity->operators) += 1;
	context.in_operator |= span->kind == SPAN_OPERATOR;
	vec_push(&activity->contexts, context);
}

/* Whether one of them begins from `from_ns` and before `to_ns`. */
static bool has_beginning(const intervals *list, uint64_t from_ns, uint64_t to_ns)
{
	size_t at = intervals_find(list, from_ns);

	at += at < list->count && list->items[at].begin_ns < from_ns;
	return at < list->count && list->items[at].begin_ns < to_ns;
}

/* torch.profiler has no span for backward: it is the nodes with nothing of the loop's in between.
 */
static void infer_backward(struct activity *activity)
{
	intervals *passes = &activity->layers[LAYER_BACKWARD];

	intervals_merge(&activity->nodes);
	intervals_sort(&activity->updates);
	vec_for_each (nodes, &activity->nodes) {
		uint64_t since_ns = passes->count ? vec_last(passes)->end_ns : 0;

		if (since_ns &&
		    !has_beginning(&activity->layers[LAYER_FORWARD], since_ns, nodes->begin_ns) &&
		    !has_beginning(&activity->updates, since_ns, nodes->begin_ns) &&
		    timeline_step_at(activity->timeline, since_ns) ==
			    timeline_step_at(activity->timeline, nodes->begin_ns))
			vec_last(passes)->end_ns = nodes->end_ns;
		else
			vec_push(passes, *nodes);
	}
}

/* An optimizer that calls a closure begins its own work after the closure's last backward pass. */
static void trim_updates(struct activity *activity)
{
	const intervals *passes = &activity->layers[LAYER_BACKWARD];

	vec_for_each (update, &activity->updates) {
		struct interval own = *update;
		size_t after = intervals_find(passes, own.end_ns);

		if (after && passes->items[after - 1].begin_ns >= own.begin_ns)
			own.begin_ns = passes->items[after - 1].end_ns;
		vec_push(&activity->layers[LAYER_OPTIMIZER], own);
	}
}

/* What follows a step's last backward pass, such as clipping or logging, is no forward. */
static void trim_forward(struct activity *activity)
{
	const intervals *passes = &activity->layers[LAYER_BACKWARD];

	vec_for_each (run, &activity->layers[LAYER_FORWARD]) {
		const struct step *step = timeline_step_at(activity->timeline, run->begin_ns);

		if (step && has_beginning(passes, step->begin_ns, run->begin_ns) &&
		    !has_beginning(passes, run->begin_ns, step->end_ns))
			run->end_ns = run->begin_ns;
	}
}

/* A loop that moves among threads has each one's stretches for as long as that one runs it. */
static void add_by_thread(struct activity *activity, const struct stretch *stretch,
			  struct interval rest, uint32_t engine)
{
	const struct recording *recording = activity->timeline->recording;

	for (bool has_more = true; has_more;) {
		const struct step *step = recording->loop_moves
						  ? recording_next_step(recording, rest.begin_ns)
						  : NULL;
		bool is_own = stretch->tid == recording_loop_thread(recording, rest.begin_ns);
		struct interval piece = rest;

		has_more = step && step->end_ns < rest.end_ns;
		if (has_more)
			piece.end_ns = rest.begin_ns = step->end_ns;
		if (is_own && stretch->kind == STRETCH_SAMPLE)
			vec_push(&activity->samples, piece);
		else if ((is_own || stretch->tid == engine) && piece.begin_ns < piece.end_ns)
			vec_push(&activity->layers[stretch->kind == STRETCH_GC ? LAYER_OWN_GC
						   : is_own		       ? LAYER_STATE
							    : LAYER_ENGINE_STATE],
				 piece);
	}
}

static void add_stretches(struct activity *activity)
{
	const struct tracks *tracks = &activity->timeline->tracks;
	uint32_t engine = (uint32_t)map_largest(&activity->engines);

	vec_for_each (stretch, &tracks->stretches) {
		struct interval whole = {stretch->begin_ns, stretch->end_ns, stretch->line,
					 (uint32_t)(stretch - tracks->stretches.items)};

		if (stretch->kind == STRETCH_GC &&
		    !recording_worker(activity->timeline->recording, stretch->tid))
			vec_push(&activity->layers[LAYER_ANY_GC], whole);
		if (stretch->kind == STRETCH_BEHIND_PROFBPF &&
		    recording_worker(activity->timeline->recording, stretch->tid))
			vec_push(&activity->layers[LAYER_HELD_WORKER], whole);
		if (stretch->kind == STRETCH_COMPILE)
			vec_push(&activity->layers[LAYER_COMPILE], whole);
		else
			add_by_thread(activity, stretch, whole, engine);
	}
	intervals_sort(&activity->samples);
	intervals_sort(&activity->layers[LAYER_STATE]);
	intervals_sort(&activity->layers[LAYER_ENGINE_STATE]);
}

/* Ranks launch in one order, but several streams may run them in another. */
static int compare_launches(const void *first, const void *second)
{
	const struct collective *a = first, *b = second;

	return a->launch_ns != b->launch_ns ? COMPARE(a->launch_ns, b->launch_ns)
					    : COMPARE(a->begin_ns, b->begin_ns);
}

void activity_finish(struct activity *activity)
{
	intervals *layers = activity->layers;
	bool has_kernels = activity->collectives.count;

	if (!layers[LAYER_BACKWARD].count)
		infer_backward(activity);
	intervals_merge(&layers[LAYER_BACKWARD]);
	trim_updates(activity);
	trim_forward(activity);
	add_stretches(activity);
	vec_for_each (collective, &activity->gloo) {
		vec_push(&layers[LAYER_GLOO], *collective);
		if (!has_kernels)
			vec_push(&activity->collectives,
				 (struct collective){collective->begin_ns, collective->begin_ns,
						     collective->end_ns});
	}
	if (activity->collectives.count)
		qsort(activity->collectives.items, activity->collectives.count,
		      sizeof(struct collective), compare_launches);
	for (int layer = 0; layer < LAYER_COUNT; layer++) {
		if (layer != LAYER_STATE && layer != LAYER_ENGINE_STATE)
			intervals_merge(&layers[layer]);
	}
	gpu_activity_find_drains(activity);
}
