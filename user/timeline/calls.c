#include "timeline/calls.h"

#include "capture/loop_sites.h"

struct open_call {
	uint32_t call;
	uint32_t module;   /* its own, or that of the nearest caller that has one */
	uint32_t shown_id; /* likewise */
	const char *hook;  /* of Lightning, that it calls; or NULL */
	struct span span;  /* its id is 0 if it is not shown; an end is a least one */
};

struct thread_calls {
	VEC(struct open_call) open;
	uint64_t covered_ns;
	uint32_t operator_stack;
	bool dropped_latest;
};

void calls_deinit(struct calls *calls)
{
	vec_for_each (thread, &calls->threads)
		vec_free(&thread->open);
	vec_free(&calls->threads);
	vec_free(&calls->path);
	map_free(&calls->thread_index);
	map_free(&calls->function_names);
	map_free(&calls->module_numbers);
	map_free(&calls->class_counts);
	map_free(&calls->module_index);
}

/* Asked several times for each record, and mostly about the same thread. */
static inline struct thread_calls *find_thread(struct calls *calls, uint32_t tid)
{
	if (tid != calls->latest_tid) {
		const uint64_t *index = map_find(&calls->thread_index, tid + UINT64_C(1));

		calls->latest_tid = tid;
		calls->latest = index ? &calls->threads.items[*index] : NULL;
	}
	return calls->latest;
}

static uint32_t take_name(struct calls *calls, char *text)
{
	uint32_t name = names_add(calls->names, text, strlen(text));

	free(text);
	return name;
}

static uint32_t function_name(struct calls *calls, uint32_t function)
{
	const struct stack_table *table = calls->recording->stacks;
	uint64_t *name = map_at(&calls->function_names, function);

	if (!*name)
		*name = 1 + take_name(calls,
				      stack_table_describe(
					      table, function,
					      stack_table_function(table, function)->first_line));
	return (uint32_t)*name - 1;
}

/* Modules are numbered within their class in the order of first call, as by torch.profiler. */
static uint32_t module_use(struct calls *calls, uint32_t parent, uint32_t module)
{
	const struct stack_table *table = calls->recording->stacks;
	uint64_t class_name = stack_table_module(table, module)->class_name;
	uint64_t *use = map_at(&calls->module_index, (uint64_t)parent << 32 | module);
	uint64_t *number = map_at(&calls->module_numbers, module);

	if (!*number)
		*number = ++*map_at(&calls->class_counts, class_name);
	if (!*use) {
		uint32_t from_zero = (uint32_t)*number - 1;
		uint32_t name = take_name(calls, xasprintf(MODULE_PREFIX "%s_%u",
							   stack_table_string(table, class_name),
							   from_zero));

		vec_push(calls->modules, (struct module_use){parent, name, from_zero});
		*use = calls->modules->count;
	}
	return (uint32_t)*use;
}

static void open_call(struct calls *calls, struct thread_calls *thread, uint32_t id,
		      const struct spool_stack *stack)
{
	const struct python_call *call = stack_table_call(calls->recording->stacks, id);
	struct open_call open =
		thread->open.count ? *vec_last(&thread->open) : (struct open_call){0};

	open.call = id;
	open.hook = loop_hook_name(calls->recording->stacks, call->function);
	open.span = (struct span){
		.begin_ns = stack->header.time_ns, .tid = stack->header.tid, .flags = SPAN_SAMPLED};
	if (call->module)
		open.module = module_use(calls, open.module, call->module);
	if (call->module || calls->recording->content.with_stack) {
		open.span.kind = call->module ? SPAN_MODULE : SPAN_PYTHON;
		open.span.name = call->module ? calls->modules->items[open.module - 1].name
					      : function_name(calls, call->function);
		open.span.python = (struct span_python){++calls->ids, open.shown_id, call->function,
							open.module};
		open.shown_id = calls->ids;
	}
	vec_push(&thread->open, open);
}

static struct span hook_span(const struct calls *calls, const char *name, const struct span *call)
{
	return (struct span){.begin_ns = call->begin_ns,
			     .end_ns = call->end_ns,
			     .tid = call->tid,
			     .name = names_add(calls->names, name, strlen(name)),
			     .kind = SPAN_LABEL,
			     .flags = call->flags};
}

static void close_calls(const struct calls *calls, struct thread_calls *thread, size_t kept,
			uint64_t time_ns)
{
	while (thread->open.count > kept) {
		const struct open_call *open = &thread->open.items[--thread->open.count];
		struct span span = open->span;

		span.end_ns = min_u64(max_u64(span.end_ns, thread->covered_ns), time_ns);
		if (span.python.id && span.end_ns > span.begin_ns)
			calls->emit(calls->context, span);
		if (open->hook && span.end_ns > span.begin_ns)
			calls->emit(calls->context, hook_span(calls, open->hook, &span));
	}
}

/* Returns how many open calls go on. One that has moved to another line has left its callees. */
static size_t continue_calls(const struct calls *calls, struct thread_calls *thread)
{
	const struct stack_table *table = calls->recording->stacks;
	size_t depth = min_u64(thread->open.count, calls->path.count), kept = 0;

	while (kept < depth &&
	       thread->open.items[kept].call == calls->path.items[calls->path.count - 1 - kept])
		kept++;
	if (kept == depth)
		return kept;

	uint32_t moved = calls->path.items[calls->path.count - 1 - kept];
	const struct python_call *before = stack_table_call(table, thread->open.items[kept].call),
				 *now = stack_table_call(table, moved);

	if (before->function != now->function || before->module != now->module)
		return kept;
	thread->open.items[kept].call = moved;
	return kept + 1;
}

/*
 * While the interpreter enters or leaves a function, its frames may lead nowhere. So it takes a
 * second sample to end all of a thread's calls.
 */
static bool drops_sample(struct thread_calls *thread, const struct spool_stack *stack, size_t kept)
{
	thread->dropped_latest = stack->cause == STACK_SAMPLE && thread->open.count && !kept &&
				 !thread->dropped_latest;
	if (thread->dropped_latest)
		thread->covered_ns = min_u64(thread->covered_ns, stack->header.time_ns);
	return thread->dropped_latest;
}

void calls_observe(struct calls *calls, const struct spool_stack *stack)
{
	uint64_t time_ns = stack->header.time_ns;

	if (!find_thread(calls, stack->header.tid)) {
		*map_at(&calls->thread_index, stack->header.tid + UINT64_C(1)) =
			calls->threads.count;
		vec_push(&calls->threads, (struct thread_calls){0});
		calls->latest = vec_last(&calls->threads);
	}

	struct thread_calls *thread = find_thread(calls, stack->header.tid);

	calls->path.count = 0;
	for (uint32_t id = stack->call; id;
	     id = stack_table_call(calls->recording->stacks, id)->caller)
		vec_push(&calls->path, id);

	size_t kept = continue_calls(calls, thread);

	if (drops_sample(thread, stack, kept))
		return;
	close_calls(calls, thread, kept, time_ns);
	for (size_t i = calls->path.count - thread->open.count; i-- > 0;)
		open_call(calls, thread, calls->path.items[i], stack);

	for (size_t i = thread->open.count; stack->cause < STACK_SAMPLE && i-- > 0 &&
					    (thread->open.items[i].span.flags & SPAN_SAMPLED);)
		thread->open.items[i].span.flags &= ~SPAN_SAMPLED;
	thread->covered_ns =
		stack->cause == STACK_ASLEEP
			? UINT64_MAX
			: time_ns + (stack->cause == STACK_SAMPLE ? SAMPLE_PERIOD_NS : 0);
	thread->operator_stack = stack->cause == STACK_OPERATOR ? stack->call : 0;
}

void calls_cover(struct calls *calls, uint32_t tid, uint64_t time_ns)
{
	struct thread_calls *thread = find_thread(calls, tid);

	if (thread)
		thread->covered_ns = time_ns;
}

void calls_hold(struct calls *calls, const struct span *span)
{
	struct thread_calls *thread = find_thread(calls, span->tid);

	if (!thread)
		return;
	vec_for_each (open, &thread->open) {
		if (open->span.begin_ns <= span->begin_ns)
			open->span.end_ns = max_u64(open->span.end_ns, span->end_ns);
	}
}

uint32_t calls_take_stack(struct calls *calls, uint32_t tid)
{
	struct thread_calls *thread = find_thread(calls, tid);
	uint32_t stack = thread ? thread->operator_stack : 0;

	if (thread)
		thread->operator_stack = 0;
	return stack;
}

uint32_t calls_module(struct calls *calls, uint32_t tid)
{
	const struct thread_calls *thread = find_thread(calls, tid);

	return thread && thread->open.count ? vec_last(&thread->open)->module : 0;
}

void calls_cut(struct calls *calls, uint64_t time_ns)
{
	vec_for_each (thread, &calls->threads) {
		vec_for_each (open, &thread->open)
			open->span.flags |= SPAN_CUT_END;
		close_calls(calls, thread, 0, time_ns);
		thread->operator_stack = 0;
	}
}
