#include "output/chrome.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/version.h"
#include "output/chrome_tracks.h"

/* By which the agent's clock may differ from the probes'. */
#define CLOCK_SLACK_NS (100 * NS_PER_US)

void chrome_write_caveats(FILE *out, const struct summary *summary)
{
	text_write_json_list(out, ",\n  \"not_measured\": ", &summary->not_measured);
	text_write_json_list(out, ",\n  \"warnings\": ", &summary->warnings);
}

static const char *gpu_source(const struct timeline *timeline)
{
	if (timeline->recording->gpu.catalog)
		return "\"cupti\"";
	return timeline->gpu.probed_calls ? "\"probe\"" : "null";
}

static void write_profbpf_block(FILE *out, const struct timeline *timeline,
				const struct summary *summary)
{
	const struct recording *recording = timeline->recording;

	fprintf(out,
		"\"profbpf\": {\"version\": \"%s\", \"format\": %d, \"operator_source\": \"%s\"",
		PROFBPF_VERSION, TRACE_FORMAT_VERSION, recording->from_agent ? "agent" : "probe");
	fprintf(out, ", \"gpu_source\": %s", gpu_source(timeline));
	text_write_json_after(out, ",\n  \"step_rule\": ", recording->step_rule);
	fprintf(out,
		",\n  \"lost_events\": %" PRIu64 ", \"failed_reads\": %" PRIu64
		", \"partial\": %s, \"overhead_percent\": ",
		timeline->lost_events, timeline->failed_reads,
		recording->partial ? "true" : "false");
	if (summary->has_overhead)
		fprintf(out, "%.1f", summary->overhead_percent);
	else
		fputs("null", out);
	fprintf(out, ", \"unrecorded_steps\": %zu", recording->unrecorded_steps);
	fprintf(out, ", \"unrecorded_step_ns\": %" PRIu64, recording->unrecorded_step_ns);
	fprintf(out, ", \"loop_thread\": %" PRIu32, recording->loop_tid);
	fprintf(out, ", \"unseen_gpu\": %s", recording->has_unseen_gpu ? "true" : "false");
	chrome_write_caveats(out, summary);
	fputs("},\n", out);
}

static void write_content(FILE *out, const struct content *content)
{
	fputs(content->record_shapes ? "\"record_shapes\": 1,\n" : "", out);
	fputs(content->with_flops ? "\"with_flops\": 1,\n" : "", out);
	fputs(content->profile_memory ? "\"profile_memory\": 1,\n" : "", out);
	fputs(content->with_stack ? "\"with_stack\": 1,\n" : "", out);
	fputs(content->with_modules ? "\"with_modules\": 1,\n" : "", out);
}

void chrome_begin(struct chrome *chrome, FILE *out, const struct timeline *timeline,
		  const struct summary *summary, const char *trace_name, const char *host_name)
{
	const struct recording *recording = timeline->recording;

	*chrome = (struct chrome){.args.timeline = timeline};
	chrome_events_init(&chrome->events, out, timeline);
	chrome_gpu_init(&chrome->gpu, &chrome->events);

	fputs("{\n\"schemaVersion\": 1,\n", out);
	chrome_gpu_write_devices(&chrome->gpu);
	/* HolisticTraceAnalysis finds the rank only with a space after the colon. */
	if (recording->rank >= 0) {
		fprintf(out, "\"distributedInfo\": {\"rank\": %ld", recording->rank);
		if (recording->world_size > 0)
			fprintf(out, ", \"world_size\": %ld", recording->world_size);
		if (timeline->backend)
			text_write_json_after(out, ", \"backend\": ", timeline->backend);
		fputs("},\n", out);
	}
	write_content(out, &recording->content);
	write_profbpf_block(out, timeline, summary);
	text_write_json_after(out, "\"traceName\": ", trace_name);
	text_write_json_after(out, ",\n\"host_name\": ", host_name);
	fprintf(out,
		",\n\"displayTimeUnit\": \"ms\",\n\"baseTimeNanoseconds\": %" PRIu64
		",\n\"traceEvents\": [\n",
		chrome->events.base_ns);

	chrome_name_process(&chrome->events, recording->pid, "CPU", recording->pid);
}

static void write_thread(struct chrome *chrome, uint32_t tid)
{
	const struct recording *recording = chrome->events.timeline->recording;
	const char *name = recording->process_name;

	vec_for_each (thread, &recording->threads) {
		if (thread->tid == tid)
			name = thread->name;
	}

	const struct worker_thread *worker = recording_worker(recording, tid);
	cleanup_free char *title =
		worker ? xasprintf("thread %" PRIu32 " " WORKER_TITLE "%d)", tid, worker->pid)
		       : xasprintf("thread %" PRIu32 " (%s)", tid, name);

	chrome_name_track(&chrome->events, chrome_thread(&chrome->events, tid), title);
}

/* TensorBoard drops annotations other than steps, and with them its DataLoader share. */
static const char *category(const struct span *span, const struct name *name)
{
	if (span_is_python(span))
		return "python_function";
	if (span->kind == SPAN_CUDA)
		return span->flags & SPAN_OF_DRIVER ? "cuda_driver" : "cuda_runtime";
	if (span->kind == SPAN_STEP ||
	    (span->kind == SPAN_LABEL && !starts_with(name->text, BATCH_LABEL)))
		return "user_annotation";
	return "cpu_op";
}

static void write_memory(struct chrome_events *events, const struct span *span)
{
	const struct span_memory *memory = &span->memory;
	bool on_device = span->flags & SPAN_ON_DEVICE;
	struct batch *batch = &events->batch;

	batch_add_text(batch,
		       "{\"ph\": \"i\", \"cat\": \"cpu_instant_event\", \"s\": \"t\", \"name\": "
		       "\"[memory]\"");
	chrome_write_place(events, chrome_thread(events, span->tid), span->begin_ns);
	batch_add_number(batch, ", \"args\": {\"Total Reserved\": ", memory->reserved);
	batch_add_number(batch, ", \"Total Allocated\": ", memory->total);
	if (memory->bytes < 0)
		batch_add_number(batch, ", \"Bytes\": -", -(uint64_t)memory->bytes);
	else
		batch_add_number(batch, ", \"Bytes\": ", (uint64_t)memory->bytes);
	batch_add_number(batch, ", \"Addr\": ", memory->address);
	if (on_device)
		batch_add_number(batch, ", \"Device Id\": ", memory->device);
	else
		batch_add_text(batch, ", \"Device Id\": -1");
	batch_add_number(batch, ", \"Device Type\": ", on_device);
	batch_add_number(batch, ", \"Ev Idx\": ", (uint32_t)(events->timeline->owners.count - 1));
	batch_add_text(batch, "}},\n");
}

/* The agent sees a collective end a moment after the probe that reads its number. 0 for none. */
static uint64_t number_of(const struct timeline *timeline, const struct span *span)
{
	uint64_t number = 0, nearest_ns = span->end_ns - span->begin_ns;

	if (!timeline->recording->numbered_collectives.count || (span->flags & SPAN_CUT_END) ||
	    !starts_with(names_get(&timeline->names, span->name)->text, "gloo:"))
		return 0;
	vec_for_each (end, &timeline->recording->numbered_collectives) {
		uint64_t apart_ns =
			max_u64(end->time_ns, span->end_ns) - min_u64(end->time_ns, span->end_ns);

		if (apart_ns < nearest_ns && end->time_ns < span->end_ns + CLOCK_SLACK_NS) {
			nearest_ns = apart_ns;
			number = end->number;
		}
	}
	return number;
}

static void write_span(struct chrome *chrome, const struct span *span, struct work work)
{
	struct chrome_events *events = &chrome->events;
	const struct timeline *timeline = events->timeline;
	struct track thread = chrome_thread(events, span->tid);
	struct batch *batch = &events->batch;
	uint32_t id = timeline->owners.count;
	uint64_t number = number_of(timeline, span);

	chrome_begin_span(events, category(span, names_get(&timeline->names, span->name)),
			  span->name, thread, span->begin_ns, span->end_ns);
	batch_add_number(batch,
			 "\"External id\": ", span->kind == SPAN_CUDA ? span->cuda.owner : id);
	if (span->kind != SPAN_CUDA)
		batch_add_number(batch, ", \"Record function id\": 0, \"Ev Idx\": ", id - 1);
	if (number)
		batch_add_number(batch, ", \"" COLLECTIVE_NUMBER "\": ", number);
	chrome_args_write(&chrome->args, batch, span, work);
	batch_add_text(batch, "}},\n");
	if ((span->kind == SPAN_OPERATOR || span->kind == SPAN_NODE) &&
	    !(span->flags & SPAN_CONTINUED) &&
	    nodes_flow_is_whole(&timeline->nodes, span->call.flow))
		chrome_write_flow(events, "fwdbwd", span->call.flow, span->kind == SPAN_NODE,
				  thread, span->begin_ns);
}

void chrome_add(struct chrome *chrome, const struct span *span, struct work work)
{
	if (span->tid != chrome->tid)
		write_thread(chrome, span->tid);
	chrome->tid = span->tid;
	if (span->kind == SPAN_MEMORY)
		write_memory(&chrome->events, span);
	else if (span->kind != SPAN_DEVICE)
		write_span(chrome, span, work);
	chrome_gpu_add(&chrome->gpu, span);
}

/* Leaves the event open inside its arguments. */
static void begin_instant(struct chrome *chrome, const char *name, uint64_t time_ns)
{
	fprintf(chrome_stream(&chrome->events), "{\"ph\": \"i\", \"s\": \"g\", \"name\": \"%s\"",
		name);
	chrome_write_place(
		&chrome->events,
		chrome_thread(&chrome->events, (uint32_t)chrome->events.timeline->recording->pid),
		time_ns);
	fputs(", \"args\": {", chrome_stream(&chrome->events));
}

void chrome_end(struct chrome *chrome)
{
	const struct recording *recording = chrome->events.timeline->recording;

	chrome_gpu_end(&chrome->gpu);
	chrome_tracks_write(&chrome->events);
	vec_for_each (gap, &chrome->events.timeline->gaps) {
		begin_instant(chrome, "profbpf: events lost", gap->time_ns);
		fprintf(chrome_stream(&chrome->events), "\"Lost\": %" PRIu32 "}},\n", gap->lost);
	}
	begin_instant(chrome, "Iteration Start: PyTorch Profiler", recording->begin.time_ns);
	fputs("}},\n", chrome_stream(&chrome->events));
	begin_instant(chrome, "Record Window End", recording->end.time_ns);
	fputs("}}\n]\n}\n", chrome_stream(&chrome->events));
	chrome_args_deinit(&chrome->args);
	chrome_events_deinit(&chrome->events);
}
