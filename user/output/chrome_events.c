#include "output/chrome_events.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"

/* Kineto counts from the start of the quarter-year, so the ranks of a job share one base. */
#define BASE_PERIOD_NS (7889238 * NS_PER_S)

static uint64_t wall_ns(const struct chrome_events *events, uint64_t time_ns)
{
	return time_ns + (uint64_t)events->timeline->recording->wall_offset_ns;
}

/*
 * With probes, both ends of a span are rounded down to microseconds: HolisticTraceAnalysis rounds
 * starts up and ends down, which gives a short span a negative length and stops its call graph.
 * The agent sees several operators within one microsecond, whose nesting would be lost that way.
 */
static uint64_t timestamp_ns(const struct chrome_events *events, uint64_t time_ns)
{
	uint64_t since_base_ns = wall_ns(events, time_ns) - events->base_ns;

	return since_base_ns -
	       (events->timeline->recording->from_agent ? 0 : since_base_ns % NS_PER_US);
}

static char *put_signed(char *to, int64_t number)
{
	*to = '-';
	return number < 0 ? text_put_number(to + 1, -(uint64_t)number)
			  : text_put_number(to, (uint64_t)number);
}

static char *put_time(char *to, uint64_t ns)
{
	char *point = text_put_number(to, ns / NS_PER_US);

	if (!(ns % NS_PER_US))
		return point;
	to = text_put_number(point, NS_PER_US + ns % NS_PER_US);
	*point = '.';
	return to;
}

static char *put_place(char *to, const struct chrome_events *events, struct track track,
		       uint64_t time_ns)
{
	to = put_signed(stpcpy(to, ", \"pid\": "), track.pid);
	to = put_signed(stpcpy(to, ", \"tid\": "), track.tid);
	return put_time(stpcpy(to, ", \"ts\": "), timestamp_ns(events, time_ns));
}

static char *put_duration(char *to, const struct chrome_events *events, uint64_t begin_ns,
			  uint64_t end_ns)
{
	return put_time(stpcpy(to, ", \"dur\": "),
			timestamp_ns(events, end_ns) - timestamp_ns(events, begin_ns));
}

void chrome_events_init(struct chrome_events *events, FILE *out, const struct timeline *timeline)
{
	*events = (struct chrome_events){.out = out, .timeline = timeline};
	events->base_ns = wall_ns(events, timeline->recording->begin.time_ns) / BASE_PERIOD_NS *
			  BASE_PERIOD_NS;
}

void chrome_write_text(FILE *out, const char *before, const char *text)
{
	fputs(before, out);
	text_write_json(out, text, strlen(text));
}

void chrome_write_place(const struct chrome_events *events, struct track track, uint64_t time_ns)
{
	char part[CHROME_PART_BYTES];

	chrome_write_part(events->out, part, put_place(part, events, track, time_ns));
}

void chrome_write_duration(const struct chrome_events *events, uint64_t begin_ns, uint64_t end_ns)
{
	char part[CHROME_PART_BYTES];

	chrome_write_part(events->out, part, put_duration(part, events, begin_ns, end_ns));
}

void chrome_begin_span(const struct chrome_events *events, const char *category, uint32_t name,
		       struct track track, uint64_t begin_ns, uint64_t end_ns)
{
	const struct name *text = names_get(&events->timeline->names, name);
	char part[CHROME_PART_BYTES], *end = stpcpy(part, "{\"ph\": \"X\", \"cat\": \"");

	chrome_write_part(events->out, part, stpcpy(stpcpy(end, category), "\", \"name\": "));
	text_write_json(events->out, text->text, text->length);
	end = put_duration(put_place(part, events, track, begin_ns), events, begin_ns, end_ns);
	chrome_write_part(events->out, part, stpcpy(end, ", \"args\": {"));
}

void chrome_write_flow(const struct chrome_events *events, const char *name, uint32_t id,
		       bool is_end, struct track track, uint64_t time_ns)
{
	char part[CHROME_PART_BYTES], *end = stpcpy(part, "{\"ph\": ");

	end = stpcpy(end, is_end ? "\"f\", \"bp\": \"e\"" : "\"s\"");
	end = stpcpy(stpcpy(end, ", \"cat\": \""), name);
	end = stpcpy(stpcpy(end, "\", \"name\": \""), name);
	end = put_place(chrome_put_number(end, "\", \"id\": ", id), events, track, time_ns);
	chrome_write_part(events->out, part, stpcpy(end, "},\n"));
}

/* Its one argument is the text, or else the number. */
static void write_metadata(const struct chrome_events *events, const char *name, struct track track,
			   const char *key, const char *text, int64_t number)
{
	fprintf(events->out, "{\"ph\": \"M\", \"name\": \"%s\"", name);
	chrome_write_place(events, track, events->timeline->recording->begin.time_ns);
	fprintf(events->out, ", \"args\": {\"%s\": ", key);
	if (text)
		chrome_write_text(events->out, "", text);
	else
		fprintf(events->out, "%" PRId64, number);
	fputs("}},\n", events->out);
}

void chrome_name_process(const struct chrome_events *events, int64_t pid, const char *label,
			 int64_t order)
{
	struct track track = {pid, 0};

	write_metadata(events, "process_name", track, "name",
		       events->timeline->recording->process_name, 0);
	write_metadata(events, "process_labels", track, "labels", label, 0);
	write_metadata(events, "process_sort_index", track, "sort_index", NULL, order);
}

void chrome_name_track(const struct chrome_events *events, struct track track, const char *name)
{
	write_metadata(events, "thread_name", track, "name", name, 0);
	write_metadata(events, "thread_sort_index", track, "sort_index", NULL, track.tid);
}
