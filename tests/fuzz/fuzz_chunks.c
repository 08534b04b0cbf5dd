/* Two threads' chunks in the agent's memory, as far as a trace. Each has half of the input. */
#include "capture/agent/stream.h"
#include "fuzz.h"

#define SESSION 1

static void fill(struct agent_stream *stream, uint32_t index, const uint8_t *data, size_t size)
{
	struct agent_chunk *chunk = &stream->pool.memory->chunks[index];
	size_t used = min_u64(size, sizeof(chunk->bytes));

	memcpy(chunk->bytes, data, used);
	chunk->state = (uint64_t)SESSION << 32 | used | (index ? AGENT_CHUNK_CLOSED : 0);
	agent_pool_claim(&stream->pool, index, index + 1);
}

static void ignore_boundary(void *context, struct moment at, struct step_role role)
{
	(void)context, (void)at, (void)role;
}

FUZZ()
{
	static struct agent_memory memory;
	cleanup_free struct recorder *recorder = xcalloc(1, sizeof(*recorder));
	cleanup_free struct agent_stream *stream = xcalloc(1, sizeof(*stream));
	cleanup(recording_free) struct recording *recording = recording_of_one_step();
	cleanup(steps_destroy) struct steps *steps = steps_create(
		(struct step_choice){0}, (struct steps_listener){.boundary = ignore_boundary});
	struct process process = {.memory = -1};
	cleanup(stack_reader_deinit) struct stack_reader stacks = {.python.process = &process,
								   .classes.process = &process};

	recorder_init_markers(recorder, steps, &stacks, &process);
	recorder->spool.fd = empty_file();
	recorder->operators_since_ns = 0;
	agent_stream_init(stream, recorder, 0);
	agent_stream_begin(stream, &memory, SESSION);
	stream->pool.began_ns = stream->read_until_ns = stream->latest_ns = 1;
	fill(stream, 0, data, size / 2);
	fill(stream, 1, data + size / 2, size - size / 2);
	agent_stream_catch_up(stream, recording->end.time_ns, 0);

	ranges_snapshot(&stream->ranges, recording);
	spool_flush(&recorder->spool);
	recording->spool = recorder->spool.fd;
	recording->spool_end = recorder->spool.stored;
	recording->from_agent = recording->has_sequences = true;
	recording->operators = &stream->events.operators;
	recording->classes = &stream->events.classes;
	recording->stacks = &stacks.table;
	render_to_nowhere(recording);
	agent_stream_deinit(stream);
	recorder_deinit(recorder);
	return 0;
}
