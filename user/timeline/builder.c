/* Makes a timeline of the spool's records. */
#include <inttypes.h>

#include "capture/spool.h"
#include "target/sites.h"
#include "timeline/frames.h"
#include "timeline/gpu_calls.h"
#include "timeline/gpu_merge.h"
#include "timeline/inputs.h"

struct builder {
	struct timeline *timeline;
	struct frames frames;
	struct calls calls;
	struct gpu_calls gpu_calls;
	struct track_builder tracks;
};

static void place(void *timeline, struct span span)
{
	timeline_place(timeline, &span);
}

static void place_held(void *context, struct span *span)
{
	struct builder *builder = context;

	if (span->flags & SPAN_CUT_END)
		calls_hold(&builder->calls, span);
	timeline_place(builder->timeline, span);
}

/* A trainer's own torch.profiler labels its steps too, and readers would take those for ours. */
static uint32_t add_label_name(struct timeline *timeline, const char *name, size_t length)
{
	static const char RESERVED[] = "ProfilerStep";
	const size_t reserved = sizeof(RESERVED) - 1;

	if (length < reserved || memcmp(name, RESERVED, reserved) != 0)
		return names_add(&timeline->names, name, length);

	cleanup_free char *renamed =
		xasprintf("trainer's step %.*s", (int)(length - reserved), name + reserved);

	return timeline_add_name(timeline, renamed);
}

static bool is_collective(const struct spool_span *record, const char *prefix)
{
	return record->name_length > strlen(prefix) &&
	       memcmp(record + 1, prefix, strlen(prefix)) == 0;
}

static void on_span(struct builder *builder, const struct spool_span *record)
{
	struct timeline *timeline = builder->timeline;
	bool backward = record->flags & SPOOL_SPAN_BACKWARD;
	enum span_kind kind = record->flags & SPOOL_SPAN_OPERATOR ? SPAN_OPERATOR : SPAN_LABEL;
	size_t head_size = spool_span_head_size(record);

	if (record->only_window && record->only_window != timeline->recording->window)
		return;
	/* Another rank may have finished it before its own window. */
	if (is_collective(record, "gloo:") && record->begin_ns < timeline->recording->begin.time_ns)
		return;
	if (is_collective(record, "gloo:") && !timeline->backend)
		timeline->backend = "gloo";

	uint32_t inputs = timeline_add_inputs(timeline, (const char *)record + head_size,
					      record->header.size - head_size);

	if (!inputs && is_collective(record, "nccl:"))
		inputs = gpu_calls_collective_inputs(&builder->gpu_calls, record->header.tid,
						     record->begin_ns);
	place_held(builder,
		   &(struct span){
			   .begin_ns = record->begin_ns,
			   .end_ns = record->header.time_ns,
			   .tid = record->header.tid,
			   .name = backward ? timeline_add_name(timeline, BACKWARD_NAME)
					    : add_label_name(timeline, (const char *)(record + 1),
							     record->name_length),
			   .kind = backward ? SPAN_BACKWARD : kind,
			   .call.inputs = inputs,
			   .flags = (record->flags & SPOOL_SPAN_UNFINISHED ? SPAN_CUT_END : 0) |
				    (record->flags & SPOOL_SPAN_THREW ? SPAN_THREW : 0),
		   });
}

static void on_gap(struct builder *builder, const struct spool_gap *gap)
{
	uint64_t since_ns = gap->since_ns - gap->operators_earlier_ns;

	frames_cut(&builder->frames, since_ns);
	calls_cut(&builder->calls, gap->since_ns);
	gpu_calls_cut(&builder->gpu_calls, gap->since_ns);
	track_builder_cut(&builder->tracks, gap->since_ns);
	timeline_note_gap(builder->timeline, gap, since_ns);
}

static void on_frame(struct builder *builder, const struct spool_frame *record)
{
	uint32_t tid = record->header.tid;
	bool covers =
		record->header.kind != SPOOL_UNWIND || frames_innermost(&builder->frames, tid);
	struct span *entered = frames_follow(&builder->frames, record);

	if (covers)
		calls_cover(&builder->calls, tid, record->header.time_ns);

	uint32_t stack = calls_take_stack(&builder->calls, tid);

	if (entered) {
		entered->call.inputs = timeline_add_inputs(builder->timeline, record + 1,
							   record->header.size - sizeof(*record));
		if (span_is_operator(entered))
			entered->call.module = calls_module(&builder->calls, tid);
		entered->call.stack = builder->timeline->recording->content.with_stack ? stack : 0;
	}
}

static void on_floats(struct builder *builder, const struct spool_floats *floats)
{
	struct span *span = frames_innermost(&builder->frames, floats->header.tid);

	if (!span || !span->call.inputs)
		return;

	const struct name *before = timeline_inputs(builder->timeline, span);
	cleanup_free uint64_t *words =
		memcpy(xcalloc(before->length, 1), before->text, before->length);

	inputs_fill_floats(words, before->length, floats->saved, floats->registers);
	span->call.inputs = timeline_add_inputs(builder->timeline, words, before->length);
}

static void on_node(struct builder *builder, const struct spool_node *node)
{
	struct span *span = frames_innermost(&builder->frames, node->header.tid);
	bool in_node = span && !span_is_operator(span);
	struct span *maker = in_node ? NULL : span;

	if (node->header.kind == SPOOL_LINK)
		nodes_made(&builder->timeline->nodes, node, maker,
			   maker ? maker->call.module
				 : calls_module(&builder->calls, node->header.tid));
	else if (in_node)
		nodes_evaluated(&builder->timeline->nodes, node, span);
}

/* Returns false if the block does not count. */
static bool follow_block(struct builder *builder, struct blocks *blocks,
			 const struct spool_memory *record, struct span *ret)
{
	const struct recording *recording = builder->timeline->recording;
	const struct span *holder = frames_outermost_operator(&builder->frames, record->header.tid);
	uint64_t time_ns = record->header.time_ns;

	*ret = (struct span){.begin_ns = time_ns,
			     .end_ns = time_ns,
			     .tid = record->header.tid,
			     .name = builder->timeline->memory_name,
			     .kind = SPAN_MEMORY};
	return time_ns > recording->begin.time_ns && time_ns < recording->end.time_ns &&
	       blocks_follow(blocks, record, holder ? holder->name : NAME_NONE, &ret->memory);
}

static void on_memory(struct builder *builder, const struct spool_memory *record)
{
	struct span span;

	if (follow_block(builder, &builder->timeline->blocks, record, &span))
		timeline_place(builder->timeline, &span);
}

/* This allocator tells its totals, and the size of a block from before the window. */
static void on_device_memory(struct builder *builder, const struct rec_device_memory *record)
{
	struct gpu_totals *gpu = &builder->timeline->gpu;
	struct spool_memory block = {record->header, record->address,
				     record->bytes > 0 ? (uint64_t)record->bytes : 0};
	struct span span;

	if (!block.address)
		return;
	if (follow_block(builder, &gpu->blocks, &block, &span)) {
		gpu->peak_allocated = max_u64(gpu->peak_allocated, record->allocated);
		gpu->peak_reserved = max_u64(gpu->peak_reserved, record->reserved);
	}
	span.flags = SPAN_ON_DEVICE;
	span.memory = (struct span_memory){record->address, record->bytes, record->allocated,
					   record->reserved, record->device};
	timeline_place(builder->timeline, &span);
}

static void on_cuda(struct builder *builder, const struct rec_cuda *hit)
{
	uint32_t tid = hit->header.tid;
	uint32_t stack = hit->role == SITE_CUDA_EXIT ? 0 : calls_take_stack(&builder->calls, tid);

	calls_cover(&builder->calls, tid, hit->header.time_ns);
	gpu_calls_follow(&builder->gpu_calls, hit,
			 builder->timeline->recording->content.with_stack ? stack : 0);
}

static void on_resident(struct timeline *timeline, const struct spool_resident *record)
{
	uint64_t time_ns = record->header.time_ns;

	if (record->bytes && time_ns >= timeline->recording->begin.time_ns &&
	    time_ns < timeline->recording->end.time_ns)
		vec_push(&timeline->tracks.resident, (struct level){time_ns, record->bytes});
}

static void on_record(void *context, const struct rec_header *record)
{
	struct builder *builder = context;

	switch (record->kind) {
	case SPOOL_SPAN:
		on_span(builder, (const void *)record);
		break;
	case SPOOL_FLOATS:
		on_floats(builder, (const void *)record);
		break;
	case SPOOL_NODE:
	case SPOOL_LINK:
		on_node(builder, (const void *)record);
		break;
	case SPOOL_MEMORY:
		on_memory(builder, (const void *)record);
		break;
	case SPOOL_DEVICE_MEMORY:
		on_device_memory(builder, (const void *)record);
		break;
	case SPOOL_CUDA:
		on_cuda(builder, (const void *)record);
		break;
	case SPOOL_STACK:
		if (((const struct spool_stack *)record)->cause >= STACK_SPOT)
			track_builder_stack(&builder->tracks, (const void *)record);
		else
			calls_observe(&builder->calls, (const void *)record);
		break;
	case SPOOL_STATE:
		track_builder_state(&builder->tracks, (const void *)record);
		break;
	case SPOOL_RESIDENT:
		on_resident(builder->timeline, (const void *)record);
		break;
	case SPOOL_GAP:
		on_gap(builder, (const void *)record);
		break;
	case SPOOL_FAILED_READ:
		builder->timeline->failed_reads +=
			record->time_ns <= builder->timeline->recording->end.time_ns;
		break;
	default:
		on_frame(builder, (const void *)record);
	}
}

static void add_steps(struct timeline *timeline)
{
	vec_for_each (step, &timeline->recording->steps) {
		cleanup_free char *name = step->is_aside
						  ? xasprintf("%s step #%" PRIu64,
							      phase_name(step->phase), step->number)
						  : xasprintf(STEP_PREFIX "%" PRIu64, step->number);

		timeline_place(timeline, &(struct span){
						 .begin_ns = step->begin_ns,
						 .end_ns = step->end_ns,
						 .tid = step->tid ?: timeline->recording->loop_tid,
						 .name = timeline_add_name(timeline, name),
						 .kind = SPAN_STEP,
						 .flags = (step->whole ? 0 : SPAN_CUT_END) |
							  (step->is_aside ? SPAN_ASIDE : 0),
					 });
	}
}

int timeline_init(struct timeline *timeline, const struct recording *recording, int scratch)
{
	struct builder builder = {
		.timeline = timeline,
		.frames = {.emit = place_held,
			   .context = &builder,
			   .node_name =
				   names_find(recording->operators, NODE_NAME, strlen(NODE_NAME))},
		.calls = {.recording = recording,
			  .names = &timeline->names,
			  .modules = &timeline->modules,
			  .emit = place,
			  .context = timeline},
		.gpu_calls = {.timeline = timeline,
			      .kernels.libraries = recording->gpu.kernel_libraries},
		.tracks = {.tracks = &timeline->tracks,
			   .recording = recording,
			   .lines = {.stacks = recording->stacks, .names = &timeline->names}},
	};

	timeline_begin(timeline, recording, scratch);
	sorter_skip(timeline->sorter, gpu_merge_room(&recording->gpu));
	add_steps(timeline);

	int error =
		spool_read(recording->spool, recording->begin.spool_offset, recording->spool_end,
			   recording->end.spool_offset, on_record, &builder);

	frames_cut(&builder.frames, recording->end.time_ns);
	calls_cut(&builder.calls, recording->end.time_ns);
	gpu_calls_cut(&builder.gpu_calls, recording->end.time_ns);
	track_builder_finish(&builder.tracks);
	frames_deinit(&builder.frames);
	calls_deinit(&builder.calls);
	gpu_calls_deinit(&builder.gpu_calls);
	return !error && recording->gpu.catalog ? gpu_merge(timeline, scratch) : error;
}
