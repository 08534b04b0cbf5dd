/*
 * Perfetto has no spans, only beginnings and ends that must nest and come in order. So events are
 * encoded as they are read, and then sorted and nested as spans are.
 */
#include "output/perfetto.h"

#include <inttypes.h>

#include "base/io.h"
#include "base/log.h"
#include "base/names.h"
#include "output/encodings.h"
#include "timeline/file/event_pairs.h"
#include "timeline/nester.h"

#define MAX_INTERNED_BYTES (32U << 20)
#define MAX_TRACKS 100000

/* Kinds of span that sort and nest as these events must. */
#define AS_SLICE SPAN_OPERATOR
#define AS_FLOW SPAN_CALL_SITE
#define AS_INSTANT SPAN_MEMORY

enum {
	TRACE_PACKET = 1,
	PACKET_TIME = 8,
	PACKET_SEQUENCE = 10,
	PACKET_EVENT = 11,
	PACKET_INTERNED = 12,
	PACKET_FLAGS = 13,
	PACKET_TRACK = 60,
	FLAGS_FIRST = 3,
	FLAGS_LATER = 2,
	TRACK_ID = 1,
	TRACK_NAME = 2,
	TRACK_PARENT = 5,
	TRACK_COUNTER = 8,
	EVENT_ARGUMENT = 4,
	EVENT_TYPE = 9,
	EVENT_TRACK = 11,
	EVENT_COUNT = 30,
	EVENT_FLOW = 47,
	TYPE_BEGIN = 1,
	TYPE_END = 2,
	TYPE_INSTANT = 3,
	TYPE_COUNTER = 4,
	ARGUMENT_TRUTH = 2,
	ARGUMENT_WHOLE = 4,
	INTERNED_ID = 1,
	INTERNED_TEXT = 2,
};

enum text_kind {
	TEXT_CATEGORY,
	TEXT_NAME,
	TEXT_KEY,
	TEXT_VALUE,
	TEXT_COUNT
};

/* The fields of each: among the interned data, and where it is used, by its id or spelled out. */
static const struct {
	unsigned table, by_id, spelled;
} TEXTS[TEXT_COUNT] = {{1, 3, 22}, {2, 10, 23}, {3, 1, 10}, {29, 17, 6}};

struct row {
	char *name, *label; /* the second may be NULL */
	uint32_t parent;
	bool is_counter;
};

struct converter {
	FILE *out;
	uint64_t base_ns, earliest_ns;
	char *block;		    /* our own, or NULL */
	struct encodings encodings; /* with a row for each span's thread */
	struct names texts[TEXT_COUNT], row_keys;
	size_t interned_bytes;
	VEC(struct row) rows; /* ids count from 1 */
	bool has_begun;
};

static void put_text(struct converter *converter, protobuf *message, enum text_kind kind,
		     struct json value)
{
	struct names *texts = &converter->texts[kind];
	uint32_t id = value.length ? names_find(texts, value.at, value.length) : NAME_NONE;

	if (id == NAME_NONE && value.length && converter->interned_bytes < MAX_INTERNED_BYTES) {
		converter->interned_bytes += value.length + 4 * sizeof(struct name);
		id = names_add(texts, value.at, value.length);
	}

	cleanup_free char *text = id == NAME_NONE ? json_text(value) : NULL;

	if (text)
		protobuf_bytes(message, TEXTS[kind].spelled, text, strlen(text));
	else
		protobuf_number(message, TEXTS[kind].by_id, id + 1);
}

static void put_arguments(struct converter *converter, protobuf *event, struct json args)
{
	struct json rest = json_inside(args, '{'), key, value;

	while (json_next_member(&rest, &key, &value) == JSON_FOUND) {
		protobuf argument = {0};
		int64_t number;

		put_text(converter, &argument, TEXT_KEY, key);
		if (*value.at == 't' || *value.at == 'f')
			protobuf_number(&argument, ARGUMENT_TRUTH, *value.at == 't');
		else if (*value.at != '"' && !memchr(value.at, '.', value.length) &&
			 json_fixed(value, 0, &number))
			protobuf_number(&argument, ARGUMENT_WHOLE, (uint64_t)number);
		else
			put_text(converter, &argument, TEXT_VALUE, value);
		protobuf_nest(event, EVENT_ARGUMENT, &argument);
	}
}

static uint32_t row_of(struct converter *converter, uint32_t parent, struct json name,
		       bool is_counter)
{
	cleanup_free char *text = json_text(name),
			  *key = xasprintf("%u %d %.200s", parent, is_counter, text);

	if (converter->rows.count == MAX_TRACKS &&
	    names_find(&converter->row_keys, key, strlen(key)) == NAME_NONE)
		return MAX_TRACKS;

	uint32_t index = names_add(&converter->row_keys, key, strlen(key));

	if (index == converter->rows.count)
		vec_push(&converter->rows, (struct row){xstrdup(text), NULL, parent, is_counter});
	return index + 1;
}

static void name_row(struct converter *converter, const struct trace_event *event, uint32_t process)
{
	bool is_thread = json_is(event->name, "thread_name"),
	     is_label = json_is(event->name, "process_labels");

	if (!is_thread && !is_label && !json_is(event->name, "process_name"))
		return;

	uint32_t id = is_thread ? row_of(converter, process, event->tid, false) : process;
	char **text = is_label ? &converter->rows.items[id - 1].label
			       : &converter->rows.items[id - 1].name;
	cleanup_free char *given = json_text(json_get(event->args, is_label ? "labels" : "name")),
			  *pid = json_text(event->pid);

	free(*text);
	*text = is_thread || is_label ? xstrdup(given) : xasprintf("%s %s", given, pid);
}

static void on_event(void *context, const struct trace_event *event)
{
	struct converter *converter = context;
	uint32_t process = row_of(converter, 0, event->pid, false);
	bool is_span = event->phase == 'X', is_counter = event->phase == 'C',
	     is_flow = strchr("stf", event->phase);
	struct span span = {event->time_ns, event->time_ns + (is_span ? event->duration_ns : 0),
			    event->time_ns,
			    .kind = is_span   ? AS_SLICE
				    : is_flow ? AS_FLOW
					      : AS_INSTANT};
	struct json rest = json_inside(event->args, '{'), key, value = {0};
	protobuf encoding = {0};

	if (event->phase == 'M')
		name_row(converter, event, process);
	if (!event->has_time || !strchr("XCiIstf", event->phase))
		return;
	converter->earliest_ns = min_u64(converter->earliest_ns, event->time_ns);
	span.tid = row_of(converter, process, is_counter ? event->name : event->tid, is_counter);
	if (is_flow) {
		uint64_t sort = names_add(&converter->texts[TEXT_CATEGORY],
					  event->category.length ? event->category.at : "",
					  min_u64(event->category.length, 64));

		protobuf_fixed(&encoding, EVENT_FLOW,
			       (sort + 1) << 52 ^ (uint64_t)json_integer(event->id, 0));
	} else if (is_counter) {
		json_next_member(&rest, &key, &value);
		protobuf_number(&encoding, EVENT_TYPE, TYPE_COUNTER);
		protobuf_number(&encoding, EVENT_COUNT, (uint64_t)json_integer(value, 0));
	} else {
		protobuf_number(&encoding, EVENT_TYPE, is_span ? TYPE_BEGIN : TYPE_INSTANT);
		put_text(converter, &encoding, TEXT_NAME, event->name);
		if (event->category.length)
			put_text(converter, &encoding, TEXT_CATEGORY, event->category);
		put_arguments(converter, &encoding, event->args);
	}
	encodings_add(&converter->encodings, span, &encoding);
}

static void on_member(void *context, struct json key, struct json value)
{
	struct converter *converter = context;

	if (json_is(key, "baseTimeNanoseconds"))
		converter->base_ns = (uint64_t)json_integer(value, 0);
	else if (json_is(key, "profbpf") && !converter->block)
		converter->block = xasprintf("%.*s", (int)value.length, value.at);
}

/* The format has no place for what a trace lacks, so that becomes an instant's arguments. */
static void add_block(struct converter *converter)
{
	static const char NAME[] = "\"profbpf\"";
	const struct json name = {NAME, sizeof(NAME) - 1};

	if (converter->block && converter->earliest_ns != UINT64_MAX)
		on_event(converter,
			 &(struct trace_event){.name = name,
					       .pid = name,
					       .tid = name,
					       .args = {converter->block, strlen(converter->block)},
					       .phase = 'i',
					       .has_time = true,
					       .time_ns = converter->earliest_ns});
}

/* Frees both messages. */
static void write_packet(struct converter *converter, protobuf *packet, unsigned field,
			 protobuf *content)
{
	protobuf trace = {0};

	protobuf_number(packet, PACKET_SEQUENCE, 1);
	protobuf_number(packet, PACKET_FLAGS, converter->has_begun ? FLAGS_LATER : FLAGS_FIRST);
	protobuf_nest(packet, field, content);
	protobuf_nest(&trace, TRACE_PACKET, packet);
	protobuf_write(converter->out, &trace);
	converter->has_begun = true;
}

static void write_event(struct converter *converter, protobuf *event, uint32_t row,
			uint64_t time_ns)
{
	protobuf packet = {0};

	protobuf_number(event, EVENT_TRACK, row);
	protobuf_number(&packet, PACKET_TIME, converter->base_ns + time_ns);
	write_packet(converter, &packet, PACKET_EVENT, event);
}

static void write_tables(struct converter *converter)
{
	vec_for_each (row, &converter->rows) {
		cleanup_free char *name = row->label ? xasprintf("%s (%s)", row->name, row->label)
						     : xstrdup(row->name);
		protobuf track = {0};

		protobuf_number(&track, TRACK_ID, (uint64_t)(row - converter->rows.items) + 1);
		protobuf_bytes(&track, TRACK_NAME, name, strlen(name));
		if (row->parent)
			protobuf_number(&track, TRACK_PARENT, row->parent);
		if (row->is_counter)
			protobuf_bytes(&track, TRACK_COUNTER, "", 0);
		write_packet(converter, &(protobuf){0}, PACKET_TRACK, &track);
	}
	for (int kind = 0; kind < TEXT_COUNT; kind++) {
		vec_for_each (raw, &converter->texts[kind].list) {
			cleanup_free char *text = json_text((struct json){raw->text, raw->length});
			protobuf entry = {0}, interned = {0};

			protobuf_number(&entry, INTERNED_ID,
					(uint64_t)(raw - converter->texts[kind].list.items) + 1);
			protobuf_bytes(&entry, INTERNED_TEXT, text, strlen(text));
			protobuf_nest(&interned, TEXTS[kind].table, &entry);
			write_packet(converter, &(protobuf){0}, PACKET_INTERNED, &interned);
		}
	}
}

/* A flow's end sorts just after the span that begins with it, and becomes part of that. */
static int write_events(struct converter *converter)
{
	cleanup(nester_deinit) struct nester nester = {0};
	VEC(struct span) open = {0};
	struct span span, held = {0};
	protobuf event = {0};
	int status;

	do {
		status = nester_next(&nester, converter->encodings.sorter, &span);
		if (status > 0 && span.kind == AS_FLOW) {
			if (event.count && span.tid == held.tid && span.begin_ns == held.begin_ns)
				status = encodings_read(&converter->encodings, &span, &event)
						 ?: status;
			continue;
		}
		if (event.count)
			write_event(converter, &event, held.tid, held.begin_ns);
		while (open.count && (status <= 0 || vec_last(&open)->depth >= span.depth)) {
			protobuf_number(&event, EVENT_TYPE, TYPE_END);
			write_event(converter, &event, vec_last(&open)->tid,
				    vec_last(&open)->end_ns);
			open.count--;
		}
		if (status <= 0)
			break;
		held = span;
		if (span.kind == AS_SLICE)
			vec_push(&open, span);
		status = encodings_read(&converter->encodings, &span, &event) ?: status;
	} while (status > 0);
	vec_free(&open);
	vec_free(&event);
	return status;
}

int perfetto_convert(int trace, const char *path, FILE *out, const int scratch[2])
{
	struct converter converter = {out, .earliest_ns = UINT64_MAX};
	const struct trace_visitor visitor = {on_member, on_event, &converter};
	int error = encodings_init(&converter.encodings, scratch);
	uint64_t unpaired = 0;
	int status = error ? 0 : trace_file_read_paired(trace, path, &visitor, &unpaired);

	if (unpaired)
		log_warning("%s: %" PRIu64 " " UNPAIRED_WARNING, path, unpaired);

	add_block(&converter);
	if (!error)
		error = encodings_finish(&converter.encodings);
	if (status >= 0 && !error) {
		write_tables(&converter);
		error = write_events(&converter);
	}
	if (status >= 0 && error)
		status = io_report_scratch(error);
	encodings_deinit(&converter.encodings);
	for (int kind = 0; kind < TEXT_COUNT; kind++)
		names_free(&converter.texts[kind]);
	names_free(&converter.row_keys);
	vec_for_each (row, &converter.rows) {
		free(row->name);
		free(row->label);
	}
	vec_free(&converter.rows);
	free(converter.block);
	return status;
}
