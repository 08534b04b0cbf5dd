#include "output/chrome_args.h"

#include <inttypes.h>

#include "timeline/inputs.h"

#define MAX_KEPT_TEXTS 10000

void chrome_args_deinit(struct chrome_args *args)
{
	map_free(&args->text_index);
	vec_for_each (text, &args->texts)
		free(text->text);
	vec_free(&args->texts);
}

void chrome_args_write_inputs(FILE *out, const struct timeline *timeline, const struct span *span)
{
	static const char *const KEYS[] = {
		[ASPECT_DIMS] = "Input Dims",
		[ASPECT_STRIDES] = "Input Strides",
		[ASPECT_TYPES] = "Input type",
		[ASPECT_VALUES] = "Concrete Inputs",
	};

	for (size_t aspect = 0; aspect < ARRAY_SIZE(KEYS); aspect++) {
		cleanup_free char *text = inputs_describe(timeline_inputs(timeline, span), aspect);

		fprintf(out, ", \"%s\": %s", KEYS[aspect], text);
	}
}

static void write_stack(FILE *out, const struct timeline *timeline, const struct span *span)
{
	cleanup_free char *text = stack_table_join(
		timeline->recording->stacks,
		span_is_gpu_call(span) ? span->cuda.stack : span->call.stack, UINT32_MAX);

	fputs(", \"Call stack\": ", out);
	text_write_json(out, text, strlen(text));
}

static void write_kept(struct chrome_args *args, struct batch *batch, const struct span *span,
		       uint64_t key,
		       void (*write)(FILE *, const struct timeline *, const struct span *))
{
	const uint64_t *known = map_find(&args->text_index, key);
	size_t index = known ? *known : args->texts.count % MAX_KEPT_TEXTS;

	if (!known) {
		struct text_buffer buffer;

		if (!index)
			chrome_args_deinit(args);
		write(text_buffer_open(&buffer), args->timeline, span);
		*map_at(&args->text_index, key) = index;

		char *text = text_buffer_close(&buffer);

		vec_push(&args->texts, (struct name){text, buffer.size});
	}
	batch_add(batch, args->texts.items[index].text, args->texts.items[index].length);
}

static void write_call(struct chrome_args *args, struct batch *batch, const struct span *span,
		       struct work work)
{
	if (span->flags & SPAN_HAS_SEQUENCE)
		batch_add_number(batch, ", \"Sequence number\": ", span->call.sequence);
	if ((span->flags & SPAN_HAS_SEQUENCE) &&
	    (span->kind == SPAN_OPERATOR || span->call.forward_thread))
		batch_add_number(batch, ", \"Fwd thread id\": ", span->call.forward_thread);
	if (span->call.inputs)
		write_kept(args, batch, span, span->call.inputs, chrome_args_write_inputs);
	if (work.flops)
		batch_add_number(batch, ", \"flops\": ", work.flops);
	if (span->call.stack)
		write_kept(args, batch, span, (uint64_t)span->call.stack << 32, write_stack);
}

static void write_cuda_arguments(FILE *out, const struct cuda_arguments *given)
{
	if (given->block[0])
		fprintf(out,
			", \"grid\": [%u, %u, %u], \"block\": [%u, %u, %u], \"shared memory\": %u",
			given->grid[0], given->grid[1], given->grid[2], given->block[0],
			given->block[1], given->block[2], given->shared_bytes);
	if (given->type)
		fprintf(out, ", \"count\": %" PRIu64 ", \"dtype\": \"%s\"", given->elements,
			given->type);
	if (given->has_size)
		fprintf(out, ", \"bytes\": %" PRIu64, given->bytes);
	if (given->direction)
		fprintf(out, ", \"direction\": \"%s\"", given->direction);
	if (given->has_peer)
		fprintf(out, ", \"peer\": %" PRId32, given->peer);
	/* HolisticTraceAnalysis takes whatever has a "stream" for the GPU's. */
	if (given->has_stream)
		fprintf(out, ", \"stream handle\": \"0x%" PRIx64 "\"", given->stream);
}

static void write_gpu_call(struct chrome_args *args, struct batch *batch, const struct span *span)
{
	const struct span_cuda *call = &span->cuda;

	if (call->callback_id)
		batch_add_number(batch, ", \"cbid\": ", call->callback_id);
	if (call->correlation)
		batch_add_number(batch, ", \"correlation\": ", call->correlation);
	if (call->kernel) {
		const struct name *name = names_get(&args->timeline->names, call->kernel - 1);

		batch_add_text(batch, ", \"kernel\": ");
		text_write_json(batch_flush(batch), name->text, name->length);
	}
	if (call->arguments)
		write_cuda_arguments(batch_flush(batch),
				     timeline_arguments(args->timeline, call->arguments));
	if (call->stack)
		write_kept(args, batch, span, (uint64_t)call->stack << 32, write_stack);
}

static void write_python(const struct timeline *timeline, struct batch *batch,
			 const struct span *span)
{
	batch_add_number(batch, ", \"Python id\": ", span->python.id);
	if (span->python.parent)
		batch_add_number(batch, ", \"Python parent id\": ", span->python.parent);
	else
		batch_add_text(batch, ", \"Python parent id\": null");
	if (span->kind == SPAN_MODULE)
		batch_add_number(batch, ", \"Python module id\": ",
				 timeline->modules.items[span->python.module - 1].number);
}

static void write_step(FILE *out, const struct step *step)
{
	if (step && step->phase)
		fprintf(out, ", \"Phase\": \"%s\", \"Phase step\": %" PRIu64,
			phase_name(step->phase), step->phase_number);
}

void chrome_args_write(struct chrome_args *args, struct batch *batch, const struct span *span,
		       struct work work)
{
	static const char *const CUTS[] = {"", "start", "end", "both"};
	unsigned cut = span->flags & (SPAN_CUT_START | SPAN_CUT_END);

	if (span_is_python(span))
		write_python(args->timeline, batch, span);
	else if (span->kind == SPAN_STEP)
		write_step(batch_flush(batch), timeline_step_at(args->timeline, span->begin_ns));
	else if (span_is_gpu_call(span))
		write_gpu_call(args, batch, span);
	else
		write_call(args, batch, span, work);
	if (cut)
		fprintf(batch_flush(batch), ", \"Cut\": \"%s\"", CUTS[cut]);
	if (span->flags & SPAN_CONTINUED)
		batch_add_text(batch, ", \"Continued\": true");
	if (span->flags & SPAN_THREW)
		batch_add_text(batch, ", \"Exception\": true");
	if (span->flags & SPAN_SAMPLED)
		batch_add_text(batch, ", \"Sampled\": true");
}
