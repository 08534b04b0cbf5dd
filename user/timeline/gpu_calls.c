#include "timeline/gpu_calls.h"

/* torch's labels, which TensorBoard knows, for the calls whose count is that of their input. */
static const struct {
	const char *function, *label;
} LABELS[] = {
	{"ncclAllReduce", "nccl:all_reduce"}, {"ncclAllGather", "nccl:all_gather"},
	{"ncclBroadcast", "nccl:broadcast"},  {"ncclBcast", "nccl:broadcast"},
	{"ncclReduce", "nccl:reduce"},
};

void gpu_calls_deinit(struct gpu_calls *calls)
{
	kernel_names_deinit(&calls->kernels);
	map_free(&calls->slots);
	map_free(&calls->kernel_index);
	vec_free(&calls->open);
}

/* A name plus 1, or 0. */
static uint32_t kernel_of(struct gpu_calls *calls, uint64_t handle)
{
	if (!handle || !calls->kernels.libraries)
		return 0;
	if (!map_find(&calls->kernel_index, handle)) {
		cleanup_free char *name = kernel_names_find(&calls->kernels, handle);

		*map_at(&calls->kernel_index, handle) =
			name ? 1 + timeline_add_kernel_name(calls->timeline, name) : 0;
	}
	return (uint32_t)*map_at(&calls->kernel_index, handle);
}

static const char *label_of(const struct rec_cuda *entry)
{
	for (size_t i = 0; i < ARRAY_SIZE(LABELS); i++) {
		if (strcmp(cuda_function_at(entry->function)->name, LABELS[i].function) == 0)
			return LABELS[i].label;
	}
	return NULL;
}

/* As one flat tensor; 0 if that is not known. */
static uint32_t inputs_of(struct timeline *timeline, const struct rec_cuda *entry)
{
	struct cuda_arguments given;

	cuda_read_arguments(entry, &given);

	const struct {
		struct input_header header;
		uint64_t elements, size, stride;
	} tensor = {{INPUT_TENSOR_WITHOUT_STRIDES, given.scalar_type, 1, 3},
		    given.elements,
		    given.elements,
		    0};

	return given.type && label_of(entry)
		       ? timeline_add_inputs(timeline, &tensor, sizeof(tensor))
		       : 0;
}

/* Only the agent sees torch's own. */
static void add_label(struct timeline *timeline, const struct rec_cuda *entry, struct span span)
{
	if (timeline->recording->from_agent || timeline->recording->rank < 0 || !label_of(entry) ||
	    !span.begin_ns)
		return;
	span.kind = SPAN_LABEL;
	span.name = timeline_add_name(timeline, label_of(entry));
	span.call = (struct span_call){.inputs = inputs_of(timeline, entry)};
	timeline_place(timeline, &span);
}

static uint64_t slot_key(uint32_t tid, bool is_nccl)
{
	return (tid + UINT64_C(1)) << 1 | is_nccl;
}

uint32_t gpu_calls_collective_inputs(const struct gpu_calls *calls, uint32_t tid, uint64_t since_ns)
{
	const uint64_t *slot = map_find(&calls->slots, slot_key(tid, true));
	const struct open_gpu_call *call = slot ? &calls->open.items[*slot - 1] : NULL;

	return call && call->previous_ns < since_ns && call->entry.header.time_ns >= since_ns
		       ? inputs_of(calls->timeline, &call->entry)
		       : 0;
}

static void emit(struct gpu_calls *calls, struct open_gpu_call *call, uint64_t cut_ns)
{
	struct timeline *timeline = calls->timeline;
	const struct cuda_function *function = cuda_function_at(call->entry.function);
	enum cuda_layer layer = cuda_layer_of(function);
	struct cuda_arguments arguments;
	struct span span = {
		.begin_ns = call->entry.header.time_ns,
		.end_ns = max_u64(call->end_ns ? call->end_ns : cut_ns,
				  call->entry.header.time_ns + 1),
		.tid = call->entry.header.tid,
		.kind = layer == LAYER_NCCL ? SPAN_COLLECTIVE : SPAN_CUDA,
		.flags = (call->end_ns ? 0 : SPAN_CUT_END) |
			 (layer == LAYER_DRIVER ? SPAN_OF_DRIVER : 0),
	};

	call->is_open = false;
	if (span.begin_ns >= timeline->recording->end.time_ns)
		return;
	span.name = timeline_add_name(timeline, function->name);
	if (layer != LAYER_NCCL && timeline->recording->gpu.catalog) {
		if (!span.begin_ns || span.end_ns >= timeline->recording->end.time_ns)
			vec_push(&timeline->gpu.edge_calls, span);
		return;
	}
	cuda_read_arguments(&call->entry, &arguments);
	timeline->failed_reads += call->entry.unread && span.begin_ns;
	span.cuda.correlation = layer == LAYER_NCCL ? 0 : ++calls->correlations;
	span.cuda.kernel = layer == LAYER_RUNTIME ? kernel_of(calls, arguments.kernel) : 0;
	span.cuda.arguments = timeline_add_inputs(timeline, &arguments, sizeof(arguments));
	timeline->gpu.probed_calls++;
	timeline->gpu.unnamed_launches += cuda_is_launch(function) && !span.cuda.kernel;

	struct span placed = span;

	timeline_place(timeline, &placed);
	if (layer != LAYER_NCCL)
		return;
	timeline->backend = "nccl";
	add_label(timeline, &call->entry, span);
}

static struct open_gpu_call *slot_for(struct gpu_calls *calls, const struct rec_cuda *hit)
{
	bool is_nccl = cuda_layer_of(cuda_function_at(hit->function)) == LAYER_NCCL;
	uint64_t *slot = map_at(&calls->slots, slot_key(hit->header.tid, is_nccl));

	if (!*slot) {
		vec_push(&calls->open, (struct open_gpu_call){0});
		*slot = calls->open.count;
	}
	return &calls->open.items[*slot - 1];
}

void gpu_calls_follow(struct gpu_calls *calls, const struct rec_cuda *hit, uint32_t stack)
{
	struct open_gpu_call *call = slot_for(calls, hit);
	uint64_t time_ns = hit->header.time_ns;

	if (hit->role == SITE_CUDA_EXIT) {
		if (!call->was_entered && !calls->after_gap) /* it began before the window */
			*call = (struct open_gpu_call){.entry = {.header.tid = hit->header.tid,
								 .function = hit->function,
								 .unread = true},
						       .is_open = true};
		if (call->is_open && call->entry.function == hit->function)
			call->end_ns = time_ns;
		return;
	}
	if (call->is_open && !call->end_ns && hit->sp < call->entry.sp) {
		/* With no exit to wait for, it is taken to hold one call of the next layer. */
		if (call->entry.role == SITE_CUDA_ENTER_ONLY)
			emit(calls, call, time_ns);
		return;
	}
	if (call->is_open)
		emit(calls, call, 0);
	*call = (struct open_gpu_call){.entry = *hit,
				       .previous_ns = call->entry.header.time_ns,
				       .is_open = true,
				       .was_entered = true};
	if (stack)
		timeline_place(calls->timeline, &(struct span){.begin_ns = time_ns - 1,
							       .end_ns = time_ns - 1,
							       .tid = hit->header.tid,
							       .kind = SPAN_CALL_SITE,
							       .cuda.stack = stack});
}

void gpu_calls_cut(struct gpu_calls *calls, uint64_t time_ns)
{
	calls->after_gap = true;
	vec_for_each (call, &calls->open) {
		if (call->is_open)
			emit(calls, call, call->entry.role == SITE_CUDA_ENTER ? time_ns : 0);
	}
}
