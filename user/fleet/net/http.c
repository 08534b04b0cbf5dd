#include "fleet/net/http.h"

#include <errno.h>
#include <microhttpd.h>

#include "base/log.h"
#include "fleet/net/routes.h"

/* All of a request's line and headers must fit into this. */
#define REQUEST_BYTES (16U << 10)

#define BEARER "Bearer "

struct waiter {
	struct MHD_Connection *connection;
	char *id;
};

struct http {
	struct service *service;
	const char *token;
	struct MHD_Daemon *daemon;
	struct callers callers;
	VEC(struct waiter) waiters;
	bool is_stopping;
};

static struct caller *caller_of(struct MHD_Connection *connection)
{
	return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
		->socket_context;
}

static void on_connection(void *context, struct MHD_Connection *connection, void **caller,
			  enum MHD_ConnectionNotificationCode event)
{
	struct http *http = context;

	if (event == MHD_CONNECTION_NOTIFY_STARTED)
		*caller = callers_add(
			&http->callers,
			MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)
				->connect_fd);
	else
		callers_remove(&http->callers, *caller);
}

static void on_completed(void *context, struct MHD_Connection *connection, void **state,
			 enum MHD_RequestTerminationCode reason)
{
	(void)context, (void)state, (void)reason;
	caller_set_busy(caller_of(connection), false);
}

static const char *header_of(struct MHD_Connection *connection, const char *name)
{
	return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

/* It takes as long wherever the two differ. */
static bool is_token(const char *token, const char *header)
{
	if (!token || strncasecmp(header, BEARER, strlen(BEARER)) != 0)
		return false;

	const char *given = header + strlen(BEARER);
	size_t length = strlen(given);
	volatile unsigned differs = length != strlen(token);

	for (size_t i = 0; token[i]; i++)
		differs |= (unsigned)(token[i] ^ given[i < length ? i : length]);
	return !differs;
}

/* A page in a local user's browser could otherwise act as that user, also under a rebound name. */
static bool may_be_a_page(struct MHD_Connection *connection)
{
	const char *host = header_of(connection, "Host");
	cleanup_free char *name =
		xasprintf("%.*s", host ? (int)strcspn(host, ":") : 0, host ? host : "");

	return header_of(connection, "Origin") ||
	       (name[strspn(name, "0123456789.")] && name[0] != '[' &&
		strcmp(name, "localhost") != 0);
}

/* Returns why the request is refused, or NULL. */
static const char *authorize(const struct http *http, struct MHD_Connection *connection,
			     struct request *request)
{
	const struct caller *caller = caller_of(connection);
	const char *credentials = header_of(connection, "Authorization");

	request->rights = caller_own_rights(caller, http->service->orders.options->is_public);
	if (credentials) {
		request->rights.has_all = is_token(http->token, credentials);
		return request->rights.has_all ? NULL : "that is not the token of --token-file";
	}
	if (!caller->is_local || !address_is_loopback(&caller->address))
		return "this needs the token, as 'Authorization: Bearer TOKEN'";
	if (strcmp(request->path, "/metrics") != 0 && may_be_a_page(connection))
		return "without the token, ask for localhost or an IP address, and not from a web "
		       "page";
	return NULL;
}

static enum MHD_Result add_to_query(void *context, enum MHD_ValueKind kind, const char *key,
				    const char *value)
{
	(void)kind;
	vec_push(&((struct request *)context)->query, (struct query_item){key, value ? value : ""});
	return MHD_YES;
}

static struct answer decide(struct http *http, struct MHD_Connection *connection,
			    struct request *request)
{
	const char *refusal = authorize(http, connection, request);

	if (refusal) {
		http->service->refused++;
		return routes_refuse(401, "%s", refusal);
	}
	if (http->is_stopping)
		return routes_refuse(503, "the service is stopping");
	MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, add_to_query, request);

	struct answer answer = routes_answer(http->service, request);

	vec_free(&request->query);
	return answer;
}

static enum MHD_Result send_answer(struct MHD_Connection *connection, struct answer answer)
{
	cleanup_free char *location = answer.location;
	struct MHD_Response *response =
		answer.body ? MHD_create_response_from_buffer(answer.size, answer.body,
							      MHD_RESPMEM_MUST_FREE)
			    : MHD_create_response_from_fd64(answer.size, answer.file);

	if (!response) {
		free(answer.body);
		fd_close(&answer.file);
		return MHD_NO;
	}
	MHD_add_response_header(response, "Content-Type", answer.type);
	MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
	if (location)
		MHD_add_response_header(response, "Location", location);
	if (answer.status == 401)
		MHD_add_response_header(response, "WWW-Authenticate", "Bearer");

	enum MHD_Result result = MHD_queue_response(connection, answer.status, response);

	MHD_destroy_response(response);
	return result;
}

/* It is called once for the headers, and again when the request is whole or its wait is over. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
				  const char *path, const char *method, const char *version,
				  const char *body,
				  size_t *body_size, /* NOLINT(readability-non-const-parameter) */
				  void **state)
{
	struct http *http = context;
	const char *length = header_of(connection, "Content-Length");

	(void)version, (void)body, (void)body_size;
	if ((length && strcmp(length, "0") != 0) || header_of(connection, "Transfer-Encoding"))
		return send_answer(
			connection,
			routes_refuse(413,
				      "no route takes a body; put the parameters into the URL"));
	if (!*state) {
		*state = http;
		return MHD_YES;
	}

	struct answer answer =
		decide(http, connection, &(struct request){method, path, .query = {0}});

	caller_set_busy(caller_of(connection), answer.status < 400);
	if (answer.status)
		return send_answer(connection, answer);
	vec_push(&http->waiters, (struct waiter){connection, answer.body});
	MHD_suspend_connection(connection);
	return MHD_YES;
}

int http_start(struct service *service, int listener, const char *token, struct http **ret)
{
	struct http *http = *ret = xcalloc(1, sizeof(*http));

	*http = (struct http){service, token, .daemon = NULL};
	http->daemon = MHD_start_daemon(
		MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_request, http,
		MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT,
		2U * MAX_CONNECTIONS, MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)REQUEST_BYTES,
		MHD_OPTION_NOTIFY_CONNECTION, on_connection, http, MHD_OPTION_NOTIFY_COMPLETED,
		on_completed, http, MHD_OPTION_END);
	return http->daemon ? 0 : log_error(-EIO, "cannot start the HTTP server: %m");
}

static void end_waits(struct http *http)
{
	for (size_t i = http->waiters.count; i-- > 0;) {
		struct waiter *waiter = &http->waiters.items[i];
		const struct order *order = orders_find(&http->service->orders, waiter->id);

		if (order && !order->failure && !http->is_stopping)
			continue;
		MHD_resume_connection(waiter->connection);
		free(waiter->id);
		vec_remove(&http->waiters, i);
	}
}

void http_stop(struct http **http)
{
	if (!*http)
		return;
	(*http)->is_stopping = true;
	if ((*http)->daemon) {
		http_poll(*http);
		MHD_stop_daemon((*http)->daemon);
	}
	callers_deinit(&(*http)->callers);
	vec_free(&(*http)->waiters);
	free(*http);
	*http = NULL;
}

int http_descriptor(const struct http *http)
{
	return MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
}

bool http_poll(struct http *http)
{
	MHD_UNSIGNED_LONG_LONG timeout_ms;

	callers_expire(&http->callers);
	end_waits(http);
	MHD_run(http->daemon);
	return MHD_get_timeout(http->daemon, &timeout_ms) != MHD_YES || timeout_ms;
}
