#include "fleet/net/routes.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "base/times.h"
#include "fleet/metrics.h"
#include "fleet/stack_profile.h"

#define JSON "application/json"
#define CAPTURES "/captures"
#define DEFAULT_PROFILE_NS (30 * NS_PER_S)

static struct answer answer_with(unsigned status, const char *type, struct text_buffer *buffer)
{
	char *body = text_buffer_close(buffer);

	return (struct answer){status, type, body, buffer->size, -1, NULL};
}

struct answer routes_refuse(unsigned status, const char *format, ...)
{
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fputs("{\"error\": ", out);
	text_write_json(out, text, strlen(text));
	fputs("}\n", out);
	return answer_with(status, JSON, &buffer);
}

static const char *value_of(const struct request *request, const char *key)
{
	vec_for_each (item, &request->query) {
		if (strcmp(item->key, key) == 0)
			return item->value;
	}
	return NULL;
}

static bool is_on(const struct request *request, const char *key)
{
	const char *value = value_of(request, key);

	return value && strcmp(value, "0") != 0 && strcmp(value, "false") != 0;
}

static bool names_pid(const char *text, pid_t pid)
{
	cleanup_free char *digits = xasprintf("%d", pid);

	return pid && strcmp(text, digits) == 0;
}

/* A launcher stands for all that it started; a trainer only for those of its own job. */
static bool is_meant_by(const struct resident *trainer, const char *pid)
{
	const struct resident *parent = trainer->parent;

	/* A shell has no torch, and so is no resident. */
	for (int i = 0; i < ANCESTORS && !(parent && parent->is_trainer); i++) {
		if (names_pid(pid, trainer->ancestors[i]))
			return true;
	}
	return names_pid(pid, trainer->process.pid) ||
	       (parent && names_pid(pid, parent->process.pid) &&
		(!parent->is_trainer ||
		 identity_shares_job(&parent->identity, &trainer->identity)));
}

/* Those that the caller may see, and that `pid` and `job` select. */
static resident_list select_trainers(const struct service *service, const struct request *request)
{
	resident_list list = rights_collect(&request->rights, &service->node);
	const char *pid = value_of(request, "pid"), *job = value_of(request, "job");

	for (size_t i = list.count; i-- > 0;) {
		if ((pid && !is_meant_by(list.items[i], pid)) ||
		    (job && strcmp(job, list.items[i]->identity.job_id) != 0))
			vec_remove(&list, i);
	}
	return list;
}

static struct answer get_metrics(struct service *service, const struct request *request)
{
	struct text_buffer buffer;

	(void)request;
	metrics_write(text_buffer_open(&buffer), service);
	return answer_with(200, "text/plain; version=0.0.4; charset=utf-8", &buffer);
}

static struct answer get_trainers(struct service *service, const struct request *request)
{
	resident_list trainers = select_trainers(service, request);
	struct text_buffer buffer;

	listing_write_json(text_buffer_open(&buffer), &service->node, &trainers);
	vec_free(&trainers);
	return answer_with(200, JSON, &buffer);
}

static struct answer get_profile(struct service *service, const struct request *request)
{
	const char *seconds = value_of(request, "seconds");
	uint64_t duration_ns = DEFAULT_PROFILE_NS;
	struct text_buffer buffer;

	if (!service->node.options->stack_rate)
		return routes_refuse(404, "no stacks are sampled, as --stack-rate is 0");
	if (seconds && (!time_parse_duration(seconds, &duration_ns) || duration_ns > STACK_LOG_NS))
		return routes_refuse(400, "seconds must be a number up to %" PRIu64,
				     STACK_LOG_NS / NS_PER_S);

	resident_list trainers = select_trainers(service, request);

	stack_profile_write(text_buffer_open(&buffer), &trainers, duration_ns,
			    service->node.options->stack_rate);
	vec_free(&trainers);
	return answer_with(200, "application/octet-stream", &buffer);
}

/* Returns what is wrong with the request, or NULL. */
static const char *read_plan(const struct request *request, struct errand_plan *plan)
{
	const char *duration = value_of(request, "duration"),
		   *start = value_of(request, "start_at");
	struct content asked = {
		.record_shapes = is_on(request, "record_shapes"),
		.with_flops = is_on(request, "with_flops"),
		.profile_memory = is_on(request, "profile_memory"),
		.with_stack = is_on(request, "with_stack"),
		.with_modules = is_on(request, "with_modules"),
		.only_used_operators = is_on(request, "only_used_operators"),
	};

	plan->content = content_completed(asked, is_on(request, "all"));
	plan->with_xspace = is_on(request, "xspace");
	if (duration && !time_parse_duration(duration, &plan->duration_ns))
		return "duration takes a time such as 500ms or 2s";
	if (start && !time_parse_instant(start, &plan->start_wall_ns))
		return "start_at takes seconds since 1970, as from date +%s";
	return NULL;
}

static struct answer place(struct service *service, const struct resident *trainer,
			   const struct errand_plan *plan)
{
	cleanup_free char *text = NULL;
	int error = orders_place(&service->orders, trainer, ORDER_HTTP, plan, &text);
	struct text_buffer buffer;

	if (error)
		return routes_refuse(error == -EINVAL  ? 400
				     : error == -EBUSY ? 429
						       : 500,
				     "%s", text);
	fprintf(text_buffer_open(&buffer), "{\"id\": \"%s\", \"state\": \"running\"}\n", text);

	struct answer answer = answer_with(202, JSON, &buffer);

	answer.location = xasprintf(CAPTURES "/%s", text);
	return answer;
}

static struct answer post_capture(struct service *service, const struct request *request)
{
	struct errand_plan plan = service->orders.options->plan;
	const char *fault = read_plan(request, &plan);

	if (fault)
		return routes_refuse(400, "%s", fault);

	resident_list trainers = select_trainers(service, request);
	const struct resident *first = trainers.count ? trainers.items[0] : NULL;
	bool is_one = true;

	vec_for_each (trainer, &trainers)
		is_one &= identity_shares_job(&trainers.items[0]->identity, &(*trainer)->identity);
	vec_free(&trainers);
	if (!first)
		return routes_refuse(404, "no such trainer is watched%s; GET /trainers lists them",
				     request->rights.has_all
					     ? ""
					     : ", or it is another user's and needs the token");
	if (!is_one)
		return routes_refuse(
			400, "that is several jobs; choose one with pid=PID, from GET /trainers");
	return place(service, first, &plan);
}

static void write_stored(FILE *out, const struct store *store, const struct stored *stored)
{
	cleanup_fd int file = store_open_file(store, stored->id, STORE_DESCRIPTION);
	cleanup(messages_free) messages names = {0};
	cleanup_free char *description = NULL;

	store_list_files(store, stored->id, &names);
	if (io_read_all(file, MAX_DESCRIPTION_BYTES, &description, NULL) ||
	    !strrchr(description, '}'))
		fprintf(out, "{\"id\": \"%s\"", stored->id);
	else
		fwrite(description, 1, (size_t)(strrchr(description, '}') - description), out);
	fprintf(out, ", \"state\": \"stored\", \"uploaded\": %s",
		stored->is_uploaded ? "true" : "false");
	text_write_json_list(out, ", \"files\": ", &names);
	fputc('}', out);
}

/* Only from memory: there may be thousands. */
static struct answer get_captures(struct service *service, const struct request *request)
{
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);
	const char *separator = "\n";

	fputs("{\"captures\": [", out);
	vec_for_each (stored, &service->store.list) {
		if (!rights_cover(&request->rights, stored->uid, stored->is_public))
			continue;
		fprintf(out,
			"%s{\"id\": \"%s\", \"uid\": %u, \"time_ms\": %" PRIu64
			", \"bytes\": %" PRIu64 "}",
			separator, stored->id, stored->uid, stored->wall_ns / NS_PER_MS,
			stored->bytes);
		separator = ",\n";
	}
	fputs("]}\n", out);
	return answer_with(200, JSON, &buffer);
}

static struct answer get_file(const struct store *store, const char *id, const char *name)
{
	cleanup_fd int file = store_open_file(store, id, name);
	struct stat status;

	if (file < 0 || fstat(file, &status))
		return routes_refuse(
			404, "the capture has no such file; GET " CAPTURES "/%s lists them", id);
	return (struct answer){200,
			       ends_with(name, ".json")	 ? JSON
			       : ends_with(name, ".txt") ? "text/plain; charset=utf-8"
							 : "application/octet-stream",
			       NULL,
			       (size_t)status.st_size,
			       fd_take(&file),
			       NULL};
}

/* A request for a file always waits. */
static struct answer get_unstored(const struct order *order, const struct request *request,
				  bool is_file)
{
	struct text_buffer buffer;

	if (order->failure && is_file)
		return routes_refuse(500, "the capture failed: %s", order->failure);
	if (!order->failure && (is_file || is_on(request, "wait")))
		return (struct answer){.body = xstrdup(order->id), .file = -1};

	FILE *out = text_buffer_open(&buffer);

	fprintf(out, "{\"id\": \"%s\", \"state\": \"%s\"", order->id,
		order->failure ? "failed" : "running");
	if (order->failure) {
		fputs(", \"error\": ", out);
		text_write_json(out, order->failure, strlen(order->failure));
	}
	fputs("}\n", out);
	return answer_with(200, JSON, &buffer);
}

/* The path only picks among the ids and names that exist. */
static struct answer get_capture(struct service *service, const struct request *request)
{
	const char *rest = request->path + strlen(CAPTURES "/"), *slash = strchrnul(rest, '/');
	cleanup_free char *id = xasprintf("%.*s", (int)(slash - rest), rest);
	const struct order *order = orders_find(&service->orders, id);
	const struct stored *stored = store_find(&service->store, id);
	struct text_buffer buffer;

	if (order && rights_cover(&request->rights, order->uid, true))
		return get_unstored(order, request, *slash);
	if (!stored || !rights_cover(&request->rights, stored->uid, stored->is_public))
		return routes_refuse(404, "no such capture%s; GET " CAPTURES " lists them",
				     request->rights.has_all
					     ? ""
					     : " is yours, and another user's needs the token");
	if (*slash)
		return get_file(&service->store, id, slash + 1);
	write_stored(text_buffer_open(&buffer), &service->store, stored);
	fputc('\n', buffer.stream);
	return answer_with(200, JSON, &buffer);
}

/* A path that ends in a slash takes any ending. The keys are between spaces; NULL takes any. */
static const struct route {
	const char *method, *path, *keys;
	struct answer (*answer)(struct service *service, const struct request *request);
} ROUTES[] = {
	{"GET", "/metrics", NULL, get_metrics},
	{"GET", "/trainers", " pid job ", get_trainers},
	{"GET", "/debug/pprof/profile", " pid job seconds ", get_profile},
	{"GET", CAPTURES, " ", get_captures},
	{"GET", CAPTURES "/", " wait ", get_capture},
	{"POST", CAPTURES,
	 " pid job duration start_at all record_shapes with_flops profile_memory with_stack "
	 "with_modules only_used_operators xspace ",
	 post_capture},
};

static struct answer follow(struct service *service, const struct route *route,
			    const struct request *request)
{
	vec_for_each (item, &request->query) {
		cleanup_free char *word = xasprintf(" %s ", item->key);

		if (route->keys && (!strstr(route->keys, word) || strchr(item->key, ' ')))
			return routes_refuse(400, "unknown parameter '%.64s'; this route takes:%s",
					     item->key, route->keys[1] ? route->keys : " none");
	}
	return route->answer(service, request);
}

struct answer routes_answer(struct service *service, const struct request *request)
{
	const char *method = strcmp(request->method, "HEAD") == 0 ? "GET" : request->method;
	bool has_path = false;

	for (const struct route *route = ROUTES; route < ROUTES + ARRAY_SIZE(ROUTES); route++) {
		if (ends_with(route->path, "/") ? !starts_with(request->path, route->path)
						: strcmp(request->path, route->path) != 0)
			continue;
		if (strcmp(method, route->method) == 0)
			return follow(service, route, request);
		has_path = true;
	}
	if (has_path)
		return routes_refuse(405, "this route does not take that method");
	return routes_refuse(404, "no such route; there are /metrics, /trainers, " CAPTURES
				  " and /debug/pprof/profile");
}
