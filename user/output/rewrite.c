#include "output/rewrite.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/version.h"
#include "output/chrome.h"
#include "timeline/file/trace_file.h"

/* Above the ids of any one rank's flows. */
#define FLOW_STRIDE (INT64_C(1) << 36)

struct rewriting {
	FILE *out;
	bool in_events, has_events;

	/* Of a merge. */
	const struct merged_rank *rank;
	int64_t index, shift_ns;
	struct names processes; /* by rank and pid; the new id counts from 1 */
};

static void write_raw(FILE *out, const char *before, struct json value)
{
	fputs(before, out);
	text_write_utf8(out, value.at, value.length);
}

static void copy_member(void *context, struct json key, struct json value)
{
	struct rewriting *rewriting = context;

	write_raw(rewriting->out,
		  rewriting->in_events	  ? "\n],\n"
		  : rewriting->has_events ? ",\n"
					  : "",
		  key);
	write_raw(rewriting->out, ": ", value);
	fputs(rewriting->has_events ? "" : ",\n", rewriting->out);
	rewriting->in_events = false;
}

static void begin_event(struct rewriting *rewriting)
{
	fputs(rewriting->in_events    ? ",\n"
	      : rewriting->has_events ? ",\n\"traceEvents\": [\n"
				      : "\"traceEvents\": [\n",
	      rewriting->out);
	rewriting->in_events = rewriting->has_events = true;
}

static void copy_event(void *context, const struct trace_event *event)
{
	begin_event(context);
	write_raw(((struct rewriting *)context)->out, "", event->whole);
}

int rewrite_trace(int trace, const char *path, FILE *out)
{
	struct rewriting rewriting = {.out = out};

	fputs("{\n", out);

	int status = trace_file_read(trace, path,
				     &(struct trace_visitor){copy_member, copy_event, &rewriting});

	if (status == TRACE_IS_CUT)
		copy_member(&rewriting,
			    (struct json){"\"profbpf_truncated\"", strlen("\"profbpf_truncated\"")},
			    (struct json){"true", strlen("true")});
	fputs(rewriting.in_events ? "\n]\n}\n" : "\n}\n", out);
	return status;
}

static void name_process(struct rewriting *rewriting, uint32_t id, struct json pid,
			 struct json name)
{
	cleanup_free char *own_name = json_text(name), *own_pid = json_text(pid);
	cleanup_free char *title = xasprintf("rank %ld: %s%s%s", rewriting->rank->rank, own_name,
					     *own_name ? " " : "", own_pid);

	begin_event(rewriting);
	fprintf(rewriting->out,
		"{\"ph\": \"M\", \"name\": \"process_name\", \"pid\": %" PRIu32
		", \"tid\": 0, \"args\": {\"name\": ",
		id);
	text_write_json(rewriting->out, title, strlen(title));
	fputs("}}", rewriting->out);
}

static uint32_t process_of(struct rewriting *rewriting, const struct trace_event *event)
{
	cleanup_free char *pid = json_text(event->pid),
			  *key = xasprintf("%" PRId64 " %.64s", rewriting->index, pid);
	size_t known = rewriting->processes.list.count;
	uint32_t id = 1 + names_add(&rewriting->processes, key, strlen(key));

	if (id > known)
		name_process(rewriting, id, event->pid, (struct json){0});
	return id;
}

static void move_event(void *context, const struct trace_event *event)
{
	struct rewriting *rewriting = context;
	struct json rest = json_inside(event->whole, '{'), key, value;
	uint32_t process = process_of(rewriting, event);
	uint64_t time_ns = event->time_ns + (uint64_t)rewriting->shift_ns;
	int64_t id;

	if (event->phase == 'M' && json_is(event->name, "process_name"))
		name_process(rewriting, process, event->pid, json_get(event->args, "name"));
	if (event->phase == 'M' &&
	    (json_is(event->name, "process_name") || json_is(event->name, "process_sort_index")))
		return;
	begin_event(rewriting);
	fprintf(rewriting->out, "{\"pid\": %" PRIu32, process);
	while (json_next_member(&rest, &key, &value) == JSON_FOUND) {
		if (json_is(key, "ts") && event->has_time) {
			fprintf(rewriting->out, ", \"ts\": %" PRIu64 ".%03" PRIu64, time_ns / 1000,
				time_ns % 1000);
		} else if (json_is(key, "id") && json_fixed(value, 0, &id)) {
			fprintf(rewriting->out, ", \"id\": %" PRId64,
				id % FLOW_STRIDE + rewriting->index * FLOW_STRIDE);
		} else if (!json_is(key, "pid")) {
			write_raw(rewriting->out, ", ", key);
			write_raw(rewriting->out, ": ", value);
		}
	}
	fputc('}', rewriting->out);
}

static void drop_member(void *context, struct json key, struct json value)
{
	(void)context, (void)key, (void)value;
}

static int64_t base_on_first_clock(const struct merged_rank *rank)
{
	return (int64_t)(rank->base_ns - (uint64_t)rank->offset.offset_ns);
}

int rewrite_ranks(const struct merged_rank *ranks, size_t count, FILE *out)
{
	struct rewriting rewriting = {.out = out};
	int64_t base_ns = INT64_MAX; /* the earliest, so that no time is negative */
	int status = 0;

	fprintf(out,
		"{\n\"schemaVersion\": 1,\n\"profbpf\": {\"version\": \"%s\", \"format\": %d, "
		"\"merged\": [",
		PROFBPF_VERSION, TRACE_FORMAT_VERSION);
	for (size_t i = 0; i < count; i++) {
		const struct rank_offset *offset = &ranks[i].offset;

		fprintf(out, "%s\n  {\"rank\": %ld, \"clock_offset_us\": ", i ? "," : "",
			ranks[i].rank);
		fprintf(out, !i || offset->is_same_host || offset->matches ? "%.3f" : "null",
			(double)offset->offset_ns / 1e3);
		fprintf(out, ", \"collectives\": %zu", offset->matches);
		chrome_write_caveats(out, ranks[i].summary);
		fputc('}', out);
		base_ns = base_on_first_clock(&ranks[i]) < base_ns ? base_on_first_clock(&ranks[i])
								   : base_ns;
	}
	fprintf(out, "]},\n\"displayTimeUnit\": \"ms\",\n\"baseTimeNanoseconds\": %" PRId64 ",\n",
		base_ns);
	for (size_t i = 0; i < count && status >= 0; i++) {
		cleanup_fd int fd = trace_file_open(ranks[i].path);

		rewriting.rank = &ranks[i];
		rewriting.index = (int64_t)i;
		rewriting.shift_ns =
			(int64_t)((uint64_t)base_on_first_clock(&ranks[i]) - (uint64_t)base_ns);
		status = fd < 0 ? fd
				: trace_file_read(fd, ranks[i].path,
						  &(struct trace_visitor){drop_member, move_event,
									  &rewriting});
	}
	fputs("\n]\n}\n", out);
	names_free(&rewriting.processes);
	return status < 0 ? status : 0;
}
