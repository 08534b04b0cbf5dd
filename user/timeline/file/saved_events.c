/* Makes spans, steps and tracks of a file's events. */
#include "target/sites.h"
#include <inttypes.h>

#include "timeline/file/loading.h"

#define MAX_NAME_BYTES (32U << 20)
#define MAX_THREADS 65536
#define MAX_WORKER_THREADS 4096
#define FIRST_ODD_THREAD (1U << 30)
#define MAX_UNREAD_CATEGORIES 8
#define MAX_CATEGORY_BYTES 64

/* Their spans say nothing that others do not. */
static const char *const REDUNDANT_CATEGORIES[] = {"Trace", "gpu_user_annotation", "cuda_sync",
						   "overhead"};

/* Today's categories, and those of Kineto before 2022. */
static const struct category {
	const char *name;
	enum span_kind kind;
	enum gpu_record_kind work;
} CATEGORIES[] = {
	{"cpu_op", SPAN_OPERATOR, 0},	       {"python_function", SPAN_PYTHON, 0},
	{"cuda_runtime", SPAN_CUDA, 0},	       {"kernel", SPAN_DEVICE, GPU_KERNEL},
	{"user_annotation", SPAN_LABEL, 0},    {"cuda_driver", SPAN_CUDA, 0},
	{"gpu_memcpy", SPAN_DEVICE, GPU_COPY}, {"gpu_memset", SPAN_DEVICE, GPU_MEMSET},
	{"Operator", SPAN_OPERATOR, 0},	       {"Runtime", SPAN_CUDA, 0},
	{"Kernel", SPAN_DEVICE, GPU_KERNEL},   {"Memcpy", SPAN_DEVICE, GPU_COPY},
	{"Memset", SPAN_DEVICE, GPU_MEMSET},   {"Python", SPAN_PYTHON, 0},
};

struct arguments {
	struct saved_inputs inputs;
	struct json stack, number, correlation, device, stream;
	uint16_t flags;
	bool has_flops;
};

static uint16_t flag_of(struct json key, struct json value)
{
	if (json_is(key, "Cut"))
		return (json_is(value, "end") ? 0 : SPAN_CUT_START) |
		       (json_is(value, "start") ? 0 : SPAN_CUT_END);
	if (json_is(key, "Continued"))
		return SPAN_CONTINUED;
	if (json_is(key, "Exception"))
		return SPAN_THREW;
	if (json_is(key, "Sampled"))
		return SPAN_SAMPLED;
	return json_is(key, "Launched earlier") ? SPAN_EARLIER : 0;
}

static struct arguments read_arguments(struct json args)
{
	struct json rest = json_inside(args, '{'), key, value;
	struct arguments found = {0};

	while (json_next_member(&rest, &key, &value) == JSON_FOUND) {
		if (json_is(key, "Input Dims") || json_is(key, "Input dims"))
			found.inputs.dims = value;
		else if (json_is(key, "Input Strides"))
			found.inputs.strides = value;
		else if (json_is(key, "Input type"))
			found.inputs.types = value;
		else if (json_is(key, "Concrete Inputs"))
			found.inputs.values = value;
		else if (json_is(key, "Call stack"))
			found.stack = value;
		else if (json_is(key, "correlation"))
			found.correlation = value;
		else if (json_is(key, COLLECTIVE_NUMBER))
			found.number = value;
		else if (json_is(key, "device"))
			found.device = value;
		else if (json_is(key, "stream"))
			found.stream = value;
		else
			found.flags |= flag_of(key, value);
		found.has_flops |= json_is(key, "flops");
	}
	return found;
}

static uint32_t name_of(struct loading *loading, struct json name)
{
	struct names *names = &loading->timeline->names;
	uint32_t id = name.length >= 2 && !memchr(name.at, '\\', name.length)
			      ? names_find(names, name.at + 1, name.length - 2)
			      : NAME_NONE;

	if (id != NAME_NONE)
		return id;

	cleanup_free char *text = json_text(name);

	id = names_find(names, text, strlen(text));
	if (id != NAME_NONE)
		return id;
	loading->name_bytes += name.length + 4 * sizeof(struct name);
	loading->names_dropped = loading->name_bytes > MAX_NAME_BYTES;
	return timeline_add_name(loading->timeline,
				 loading->names_dropped ? "(other names)" : text);
}

static uint32_t thread_of(struct loading *loading, const struct trace_event *event)
{
	int64_t pid = json_integer(event->pid, 0), tid = json_integer(event->tid, 0);

	if (loading->pid < 0)
		loading->pid = pid & INT32_MAX;
	if (pid == loading->pid && tid > 0 && tid < FIRST_ODD_THREAD)
		return (uint32_t)tid;

	cleanup_free char *key = xasprintf("%.*s %.*s", (int)min_u64(event->pid.length, 64),
					   event->pid.length ? event->pid.at : "",
					   (int)min_u64(event->tid.length, 64),
					   event->tid.length ? event->tid.at : "");

	return FIRST_ODD_THREAD + (loading->odd_threads.list.count < MAX_THREADS
					   ? names_add(&loading->odd_threads, key, strlen(key))
					   : 0);
}

static void extend_window(struct recording *recording, uint64_t begin_ns, uint64_t end_ns)
{
	recording->begin.time_ns = min_u64(recording->begin.time_ns, begin_ns);
	recording->end.time_ns = max_u64(recording->end.time_ns, end_ns);
}

static void add_step(struct loading *loading, const struct trace_event *event, struct span *span,
		     const char *name)
{
	struct recording *recording = loading->recording;
	struct json phase = json_get(event->args, "Phase");
	struct step step = {
		.number = strtoull(strchr(name, '#') + 1, NULL, 10),
		.begin_ns = span->begin_ns,
		.end_ns = span->end_ns,
		.whole = !(span->flags & SPAN_CUT_END),
		.is_aside = !starts_with(name, STEP_PREFIX),
		.phase_number = (uint64_t)json_integer(json_get(event->args, "Phase step"), 0),
	};

	for (int known = 0; known < PHASE_COUNT; known++)
		step.phase = json_is(phase, phase_name(known)) ? (enum phase)known : step.phase;
	span->kind = SPAN_STEP;
	span->flags |= step.is_aside ? SPAN_ASIDE : 0;
	if (!recording->steps.count)
		recording->loop_tid = span->tid;
	step.tid = span->tid;
	if (span->tid == recording->loop_tid || !recording->is_foreign)
		vec_push(&recording->steps, step);
}

/* The name may say more than the category does. */
static void refine(struct loading *loading, const struct trace_event *event, struct span *span)
{
	const char *name = names_get(&loading->timeline->names, span->name)->text;

	loading->has_torch |= event->category.length || starts_with(name, "aten::");
	if (span->kind == SPAN_PYTHON)
		span->kind = starts_with(name, MODULE_PREFIX) ? SPAN_MODULE : SPAN_PYTHON;
	else if (starts_with(name, "aten::"))
		return;
	else if (starts_with(name, STEP_PREFIX) ||
		 (strstr(name, "step #") && !loading->recording->is_foreign &&
		  span->kind == SPAN_LABEL &&
		  (json_get(event->args, "Phase").length || starts_with(name, "unknown step #"))))
		add_step(loading, event, span, name);
	else if (starts_with(name, NODE_NAME))
		span->kind = SPAN_NODE;
	else if (strcmp(name, BACKWARD_NAME) == 0)
		span->kind = SPAN_BACKWARD;
	else if (starts_with(name, BATCH_LABEL) || starts_with(name, "Optimizer."))
		span->kind = SPAN_LABEL;
	else if (span->kind == SPAN_OPERATOR && starts_with(name, "nccl") && !strchr(name, ':'))
		span->kind = SPAN_COLLECTIVE;
}

static void add_work(struct loading *loading, struct span span, const struct arguments *given,
		     enum gpu_record_kind kind)
{
	struct gpu_details details = {.device = (uint32_t)json_integer(given->device, 0),
				      .stream = (uint32_t)json_integer(given->stream, 0)};
	struct names *all = &loading->timeline->gpu.details;

	span.device = (struct span_device){
		.end_ns = span.end_ns,
		.correlation = (uint32_t)json_integer(given->correlation, 0),
		.details = 1 + (all->list.count < MAX_THREADS
					? names_add(all, (const char *)&details, sizeof(details))
					: 0),
		.kind = kind,
	};
	loading->gpu_begin_ns = min_u64(loading->gpu_begin_ns, span.begin_ns);
	loading->gpu_end_ns = max_u64(loading->gpu_end_ns, span.end_ns);
	loading->has_torch = true;
	sorter_add(loading->launches, &span);
}

static void count_operator(struct loading *loading, const struct span *span)
{
	uint64_t *first = map_at(&loading->first_work, span->tid);
	uint64_t mark = 2 * (span->begin_ns + 1) + (span->kind != SPAN_NODE);

	*first = *first ? min_u64(*first, mark) : mark;
	*map_at(&loading->operator_counts, span->tid) += span->kind == SPAN_OPERATOR;
}

uint32_t loading_guess_loop_thread(const struct loading *loading)
{
	const struct map *all = &loading->operator_counts;
	cleanup(map_free) struct map others = {0};

	for (size_t i = 0; i < all->slot_count; i++) {
		struct map_slot slot = all->slots[i];

		if (slot.key && *map_find(&loading->first_work, slot.key) % 2)
			*map_at(&others, slot.key) = slot.value;
	}
	return (uint32_t)map_largest(others.count ? &others : all);
}

static void add_span(struct loading *loading, const struct trace_event *event,
		     const struct category *category)
{
	struct arguments given = category->kind == SPAN_PYTHON && loading->recording->is_foreign
					 ? (struct arguments){0}
					 : read_arguments(event->args);
	struct span span = {.begin_ns = event->time_ns,
			    .end_ns = event->time_ns + event->duration_ns,
			    .origin_ns = event->time_ns,
			    .name = name_of(loading, event->name),
			    .kind = category->kind,
			    .flags = given.flags};
	uint32_t stack = given.stack.length ? input_reader_stack(&loading->inputs, given.stack) : 0;

	if (span.kind == SPAN_DEVICE) {
		add_work(loading, span, &given, category->work);
		return;
	}
	span.tid = thread_of(loading, event);
	extend_window(loading->recording, span.begin_ns, span.end_ns);
	if (given.number.length &&
	    loading->recording->numbered_collectives.count < MAX_COLLECTIVE_ENDS)
		vec_push(&loading->recording->numbered_collectives,
			 (struct collective_end){(uint64_t)json_integer(given.number, 0),
						 span.end_ns});
	if (span.kind != SPAN_CUDA)
		refine(loading, event, &span);
	if (span_is_gpu_call(&span)) {
		span.cuda = (struct span_cuda){
			.correlation = (uint32_t)json_integer(given.correlation, 0)};
		loading->launch_count += timeline_is_launch(loading->timeline, &span);
		if (span.cuda.correlation)
			sorter_add(loading->launches, &span);
		if (stack)
			timeline_add(loading->timeline,
				     &(struct span){span.begin_ns - 1, span.begin_ns - 1,
						    .tid = span.tid, .kind = SPAN_CALL_SITE,
						    .cuda.stack = stack});
	} else if (!span_is_python(&span)) {
		given.inputs.is_uncounted = !loading->recording->is_foreign &&
					    loading->recording->content.with_flops &&
					    !given.has_flops;
		span.call = (struct span_call){
			.inputs = given.inputs.dims.length
					  ? input_reader_inputs(&loading->inputs, &given.inputs)
					  : 0,
			.stack = stack};
		if (span.kind == SPAN_OPERATOR || span.kind == SPAN_NODE)
			count_operator(loading, &span);
	}
	timeline_add(loading->timeline, &span);
}

static void add_memory(struct loading *loading, const struct trace_event *event)
{
	struct timeline *timeline = loading->timeline;
	bool on_device = json_integer(json_get(event->args, "Device Type"), 0);
	struct span span = {event->time_ns,
			    event->time_ns,
			    event->time_ns,
			    thread_of(loading, event),
			    timeline->memory_name,
			    .kind = SPAN_MEMORY,
			    .flags = on_device ? SPAN_ON_DEVICE : 0};

	span.memory = (struct span_memory){
		.address = (uint64_t)json_integer(json_get(event->args, "Addr"), 0),
		.bytes = json_integer(json_get(event->args, "Bytes"), 0) % (INT64_C(1) << 40),
		.total = (uint64_t)json_integer(json_get(event->args, "Total Allocated"), 0),
	};
	loading->recording->content.profile_memory = true;
	if (on_device)
		timeline->gpu.peak_reserved =
			max_u64(max_u64(timeline->gpu.peak_reserved, 1),
				(uint64_t)json_integer(json_get(event->args, "Total Reserved"), 0));
	extend_window(loading->recording, span.begin_ns, span.end_ns);
	timeline_add(timeline, &span);
}

static void add_stretch(struct loading *loading, const struct trace_event *event)
{
	struct json line = json_get(event->args, "Line");
	struct stretch stretch = {event->time_ns, event->time_ns + event->duration_ns,
				  (uint32_t)json_integer(json_get(event->args, "Thread"), 0),
				  line.length ? 1 + name_of(loading, line) : 0,
				  .waker = (uint32_t)json_integer(
					  json_get(event->args, "Holder"),
					  json_integer(json_get(event->args, "Woken by"), 0))};
	cleanup_free char *name = json_text(event->name);

	if (stretch.tid && stretch_read_name(&stretch, name))
		tracks_add(&loading->timeline->tracks, stretch);
}

static void add_thread_name(struct loading *loading, const struct trace_event *event)
{
	cleanup_free char *title = json_text(json_get(event->args, "name"));
	const char *worker = strstr(title, WORKER_TITLE);
	uint32_t tid = (uint32_t)json_integer(event->tid, 0) % TRACK_STRIDE;

	if (worker && loading->recording->workers.count < MAX_WORKER_THREADS &&
	    !recording_worker(loading->recording, tid))
		vec_push(&loading->recording->workers,
			 (struct worker_thread){
				 tid, (pid_t)strtol(worker + strlen(WORKER_TITLE), NULL, 10), 0,
				 UINT64_MAX});
}

static void add_unread(struct loading *loading, const struct trace_event *event)
{
	for (size_t i = 0; i < ARRAY_SIZE(REDUNDANT_CATEGORIES); i++) {
		if (json_is(event->category, REDUNDANT_CATEGORIES[i]))
			return;
	}
	loading->unread++;
	loading->has_unread_device |= json_get(event->args, "device").length != 0;
	if (loading->unread_categories.list.count == MAX_UNREAD_CATEGORIES)
		return;

	cleanup_free char *category = json_text(event->category);

	names_add(&loading->unread_categories, category, strnlen(category, MAX_CATEGORY_BYTES));
}

static void add_other(struct loading *loading, const struct trace_event *event)
{
	levels *resident = &loading->timeline->tracks.resident;

	if (json_is(event->category, TRACK_CATEGORY))
		add_stretch(loading, event);
	else if (json_is(event->name, "[memory]"))
		add_memory(loading, event);
	else if (json_is(event->name, RESIDENT_NAME) && resident->count < MAX_STRETCHES)
		vec_push(resident,
			 (struct level){event->time_ns,
					(uint64_t)json_integer(json_get(event->args, "bytes"), 0)});
	else if (event->phase == 'X' || event->phase == 'b' ||
		 event->phase == 'S') /* those are asynchronous */
		add_unread(loading, event);
	else if (event->phase == 'i' && !loading->recording->is_foreign) /* the window's ends */
		extend_window(loading->recording, event->time_ns, event->time_ns);
}

void loading_add_event(void *context, const struct trace_event *event)
{
	struct loading *loading = context;

	if (event->phase == 'M' && json_is(event->name, "thread_name"))
		add_thread_name(loading, event);
	loading->unsound += event->phase == 'X' && !event->has_time;
	if (!event->has_time)
		return;
	/* The profiler from before Kineto gives no category. */
	for (size_t i = 0; event->phase == 'X' && i < ARRAY_SIZE(CATEGORIES); i++) {
		if (!event->category.length || json_is(event->category, CATEGORIES[i].name)) {
			add_span(loading, event, &CATEGORIES[i]);
			return;
		}
	}
	add_other(loading, event);
}

static uint32_t correlation_of(const struct span *span)
{
	return span->kind == SPAN_DEVICE ? span->device.correlation : span->cuda.correlation;
}

int loading_compare_launches(const struct span *a, const struct span *b)
{
	if (correlation_of(a) != correlation_of(b))
		return COMPARE(correlation_of(a), correlation_of(b));
	return a->kind != b->kind ? COMPARE(a->kind, b->kind) : COMPARE(b->begin_ns, a->begin_ns);
}

int loading_join_launches(struct loading *loading)
{
	struct span span, call = {0};
	uint64_t fruitless = 0;
	bool awaits_work = false;
	int status;

	while ((status = sorter_next(loading->launches, &span)) > 0) {
		if (span.kind != SPAN_DEVICE) {
			bool is_same = span.cuda.correlation == call.cuda.correlation;

			fruitless += awaits_work && !is_same;
			awaits_work = timeline_is_launch(loading->timeline, &span) ||
				      (awaits_work && is_same);
			call = span;
			continue;
		}
		if (span.device.correlation && span.device.correlation == call.cuda.correlation) {
			awaits_work = false;
			span.tid = call.tid;
			span.begin_ns = call.begin_ns;
		}
		span.end_ns = span.begin_ns;
		loading->timeline->gpu.work_count++;
		timeline_add(loading->timeline, &span);
	}
	fruitless += awaits_work;
	loading->timeline->gpu.fruitless = fruitless;
	if (fruitless && loading->recording->is_foreign) /* ours say so themselves */
		vec_push(&loading->recording->not_measured,
			 xasprintf(FRUITLESS_LAUNCHES, fruitless));
	return status;
}
