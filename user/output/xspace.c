/*
 * xprof finds its way by names. A step is a host span with the stats `_r` and `step_num`; a launch
 * and its kernel share an unsigned `correlation_id`; "IteratorGetNext" waits for input;
 * "MemcpyHToD" and the like are copies. Any host span whose name begins with "train" or "test" and
 * has no slash counts as a step. So such events get the name that classes them, and show their own.
 */
#include "output/xspace.h"

#include <errno.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "output/xplanes.h"
#include "timeline/file/event_pairs.h"
#include "timeline/timeline.h"

#define MAX_OWNERS (1U << 20)
#define MAX_OWNER_NAMES 65536

/* A GPU's plane has its number for an id, and those must stay below 500. */
#define MAX_DEVICE 499
#define HOST_PLANE 500
#define STATES_PLANE 501
#define TASK_PLANE 502

enum {
	SPACE_WARNING = 3,
	SPACE_HOST_NAME = 4,
};

struct converter {
	struct xplanes planes;
	uint64_t base_ns, first_ns, last_ns;
	struct map owners; /* by external id, plus 1: the operator's name */
	struct names owner_names;
	protobuf remarks; /* the XSpace's own fields */
};

static bool is_gpu_work(const struct trace_event *event)
{
	return json_is(event->category, "kernel") || json_is(event->category, "gpu_memcpy") ||
	       json_is(event->category, "gpu_memset");
}

/* xprof derives a GPU's annotations itself, and waits would overlap the kernels. */
static bool is_shown(const struct trace_event *event)
{
	return event->phase == 'X' && event->has_time &&
	       !json_is(event->category, "gpu_user_annotation") &&
	       !json_is(event->category, "cuda_sync") && !json_is(event->category, "Trace");
}

static int64_t argument(const struct trace_event *event, const char *key, int64_t otherwise)
{
	return json_integer(json_get(event->args, key), otherwise);
}

static struct xplane *gpu_plane(struct converter *converter, int64_t device)
{
	cleanup_free char *name = xasprintf("/device:GPU:%" PRId64, device);

	converter->planes.is_overfull |= device < 0 || device > MAX_DEVICE;
	return device < 0 || device > MAX_DEVICE ? NULL
						 : xplanes_plane(&converter->planes, name, device);
}

static struct xplane *plane_of(struct converter *converter, const struct trace_event *event)
{
	if (is_gpu_work(event))
		return gpu_plane(converter, argument(event, "device", json_integer(event->pid, 0)));
	return json_is(event->category, "thread_state")
		       ? xplanes_plane(&converter->planes, "/device:CUSTOM:Thread states",
				       STATES_PLANE)
		       : converter->planes.list;
}

static void describe_gpu(struct converter *converter, struct json device)
{
	static const char *const NUMBERS[][2] = {{"computeMajor", "compute_cap_major"},
						 {"computeMinor", "compute_cap_minor"},
						 {"numSms", "core_count"},
						 {"totalGlobalMem", "memory_size"}};
	struct xevent event = {&converter->planes, .stats = {0}};
	cleanup_free char *name = json_text(json_get(device, "name"));

	for (size_t i = 0; i < converter->planes.count; i++) {
		if (converter->planes.list[i].id == json_integer(json_get(device, "id"), -1))
			event.plane = &converter->planes.list[i];
	}
	if (!event.plane || event.plane->id > MAX_DEVICE)
		return;
	xevent_text(&event, "device_vendor", strstr(name, "AMD") ? "AMD" : "Nvidia");
	xevent_text(&event, "gpu_device_name", name);
	for (size_t i = 0; i < ARRAY_SIZE(NUMBERS); i++)
		xevent_number(&event, NUMBERS[i][1], i < 3 ? XSTAT_SIGNED : XSTAT_UNSIGNED,
			      (uint64_t)json_integer(json_get(device, NUMBERS[i][0]), 0));
	xevent_describe_plane(&event);
}

static void add_warnings(struct converter *converter, const char *prefix, struct json list)
{
	struct json rest = json_inside(list, '['), item;

	while ((item = json_take_item(&rest)).length) {
		cleanup_free char *text = json_text(item), *line = xasprintf("%s%s", prefix, text);

		protobuf_text(&converter->remarks, SPACE_WARNING, line);
	}
}

static void on_member(void *context, struct json key, struct json value)
{
	struct converter *converter = context;
	struct json rest = json_inside(value, '['), item;

	if (json_is(key, "baseTimeNanoseconds")) {
		converter->base_ns = (uint64_t)json_integer(value, 0);
	} else if (json_is(key, "host_name")) {
		cleanup_free char *name = json_text(value);

		protobuf_text(&converter->remarks, SPACE_HOST_NAME, name);
	} else if (json_is(key, "profbpf")) {
		add_warnings(converter, "", json_get(value, "warnings"));
		add_warnings(converter, "not measured: ", json_get(value, "not_measured"));
	}
	while (json_is(key, "deviceProperties") && (item = json_take_item(&rest)).length)
		describe_gpu(converter, item);
}

static void skip_member(void *context, struct json key, struct json value)
{
	(void)context, (void)key, (void)value;
}

/* The first pass: when the trace begins, which rows it has, and who may launch kernels. */
static void survey(void *context, const struct trace_event *event)
{
	struct converter *converter = context;
	struct xplane *plane = is_shown(event) ? plane_of(converter, event) : NULL;

	if (!plane)
		return;

	struct xline *line = xplanes_line(&converter->planes, plane, json_integer(event->tid, 0));
	int64_t id = json_is(event->category, "cpu_op") ? argument(event, "External id", -1) : -1;

	if (line && !line->name && is_gpu_work(event))
		line->name = xasprintf("Stream #%" PRId64, line->id);
	converter->first_ns = min_u64(converter->first_ns, event->time_ns);
	converter->last_ns = max_u64(converter->last_ns, event->time_ns + event->duration_ns);
	if (id >= 0 && converter->owners.count < MAX_OWNERS &&
	    converter->owner_names.list.count < MAX_OWNER_NAMES)
		*map_at(&converter->owners, (uint64_t)id + 1) = names_add(
			&converter->owner_names, event->name.at, min_u64(event->name.length, 512));
}

static void name_thread(struct converter *converter, const struct trace_event *event)
{
	int64_t id = json_integer(event->tid, 0);

	for (size_t i = 0; i < converter->planes.count; i++) {
		struct xplane *plane = &converter->planes.list[i];
		uint32_t index = names_find(&plane->line_ids, (const char *)&id, sizeof(id));

		if (index != NAME_NONE && !plane->lines.items[index].name)
			plane->lines.items[index].name = json_text(json_get(event->args, "name"));
	}
}

/* One stat named group_id would make xprof skip all grouping into steps. */
static void put_arguments(struct xevent *event, struct json args)
{
	struct json rest = json_inside(args, '{'), key, value;

	while (json_next_member(&rest, &key, &value) == JSON_FOUND) {
		cleanup_free char *name = json_text(key), *text = json_text(value);
		char *end;
		int64_t number = strtoll(text, &end, 10);

		if (name[0] == '_' || strcmp(name, "group_id") == 0)
			continue;
		if (strcmp(name, "correlation") == 0)
			xevent_number(event, "correlation_id", XSTAT_UNSIGNED, (uint64_t)number);
		else if (*value.at != '"' && !*end)
			xevent_number(event, name, XSTAT_SIGNED, (uint64_t)number);
		else
			xevent_text(event, name, text);
	}
}

static void write_dimensions(FILE *out, const struct trace_event *event, const char *key)
{
	struct json rest = json_inside(json_get(event->args, key), '[');

	fprintf(out, " %s", key);
	for (int i = 0; i < 3; i++)
		fprintf(out, "%c%" PRId64, i ? ',' : ':', json_integer(json_take_item(&rest), 1));
}

static void describe_kernel(const struct converter *converter, const struct trace_event *event,
			    struct xevent *out)
{
	const uint64_t *owner =
		map_find(&converter->owners, (uint64_t)argument(event, "External id", -1) + 1);
	struct text_buffer buffer;
	FILE *text = text_buffer_open(&buffer);

	fprintf(text, "regs:%" PRId64 " static_shared:%" PRId64 " dynamic_shared:0",
		argument(event, "registers per thread", 0), argument(event, "shared memory", 0));
	write_dimensions(text, event, "grid");
	write_dimensions(text, event, "block");
	fprintf(text, " occ_pct:%" PRId64, argument(event, "est. achieved occupancy %", 0));

	cleanup_free char *details = text_buffer_close(&buffer);

	xevent_text(out, "kernel_details", details);
	if (!owner)
		return;

	const struct name *raw = names_get(&converter->owner_names, (uint32_t)*owner);
	cleanup_free char *name = json_text((struct json){raw->text, raw->length});

	xevent_text(out, "tf_op", name);
}

/* These two return the name that classes the event, or NULL for its own. The caller frees it. */
static char *describe_copy(const struct trace_event *event, struct xevent *out, const char *name)
{
	cleanup_free char *details = xasprintf("num_bytes:%" PRId64, argument(event, "bytes", 0));

	xevent_text(out, "memcpy_details", details);
	return xstrdup(strstr(name, "HtoD")   ? "MemcpyHToD"
		       : strstr(name, "DtoH") ? "MemcpyDToH"
					      : "MemcpyDToD");
}

static char *describe_host_span(const struct trace_event *event, struct xevent *out, char **name)
{
	struct json phase = json_get(event->args, "Phase");
	bool is_counted = starts_with(*name, STEP_PREFIX);

	if (json_is(event->category, "user_annotation") && (is_counted || phase.length)) {
		int64_t number = is_counted ? strtoll(*name + strlen(STEP_PREFIX), NULL, 10) : 0;

		xevent_number(out, "_r", XSTAT_SIGNED, 1);
		xevent_number(out, "step_num", XSTAT_SIGNED,
			      (uint64_t)argument(event, "Phase step", number));
		free(*name);
		*name = phase.length ? json_text(phase) : xstrdup("step");
		return NULL;
	}
	if (starts_with(*name, BATCH_LABEL))
		return xstrdup("IteratorGetNext");
	return starts_with(*name, "train") || starts_with(*name, "test")
		       ? xasprintf("span/%s", *name)
		       : NULL;
}

static void encode(void *context, const struct trace_event *event)
{
	struct converter *converter = context;
	struct xevent out = {&converter->planes,
			     .plane = is_shown(event) ? plane_of(converter, event) : NULL};

	if (event->phase == 'M' && json_is(event->name, "thread_name"))
		name_thread(converter, event);
	if (!out.plane)
		return;

	cleanup_free char *name = json_text(event->name), *class = NULL;

	put_arguments(&out, event->args);
	if (json_is(event->category, "kernel"))
		describe_kernel(converter, event, &out);
	else if (json_is(event->category, "gpu_memcpy"))
		class = describe_copy(event, &out, name);
	else if (out.plane->id == HOST_PLANE)
		class = describe_host_span(event, &out, &name);
	xevent_place(&out, json_integer(event->tid, 0), class ? class : name, class ? name : NULL,
		     event->time_ns - converter->first_ns, event->duration_ns);
}

static int finish(struct converter *converter, bool is_cut, FILE *out)
{
	struct xplanes *planes = &converter->planes;
	struct xevent task = {planes,
			      .plane = xplanes_plane(planes, "Task Environment", TASK_PLANE)};

	if (task.plane && converter->first_ns != NEVER) {
		xevent_number(&task, "profile_start_time", XSTAT_UNSIGNED,
			      converter->base_ns + converter->first_ns);
		xevent_number(&task, "profile_stop_time", XSTAT_UNSIGNED,
			      converter->base_ns + converter->last_ns);
		xevent_describe_plane(&task);
	}
	if (is_cut)
		protobuf_text(&converter->remarks, SPACE_WARNING, CUT_TRACE_WARNING);
	if (planes->is_overfull)
		protobuf_text(&converter->remarks, SPACE_WARNING,
			      "the trace has too many rows or names, and some are left out");
	protobuf_write(out, &converter->remarks);
	return xplanes_write(planes, out);
}

static int read_twice(struct converter *converter, int trace, const char *path)
{
	uint64_t unpaired;
	int status = trace_file_read_paired(
		trace, path, &(struct trace_visitor){skip_member, survey, converter}, &unpaired);

	if (status < 0)
		return status;
	if (lseek(trace, 0, SEEK_SET))
		return log_error(-ESPIPE, "%s is no file, and xspace needs to read it twice", path);
	if (unpaired)
		log_warning("%s: %" PRIu64 " " UNPAIRED_WARNING, path, unpaired);
	return trace_file_read_paired(
		trace, path, &(struct trace_visitor){on_member, encode, converter}, &unpaired);
}

int xspace_convert(int trace, const char *path, FILE *out, const int scratch[2])
{
	cleanup_free struct converter *converter = xcalloc(1, sizeof(*converter));
	int error = xplanes_init(&converter->planes, scratch), status = 0;

	converter->first_ns = NEVER;
	xplanes_plane(&converter->planes, "/host:CPU", HOST_PLANE);
	if (!error)
		status = read_twice(converter, trace, path);
	if (!error && status >= 0)
		error = finish(converter, status == TRACE_IS_CUT, out);
	xplanes_deinit(&converter->planes);
	map_free(&converter->owners);
	names_free(&converter->owner_names);
	vec_free(&converter->remarks);
	return error ? io_report_scratch(error) : status;
}
