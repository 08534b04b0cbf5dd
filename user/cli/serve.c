/* `profbpf serve`: the node service and its two ports, in one loop. */
#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>

#include "base/console.h"
#include "base/io.h"
#include "base/log.h"
#include "capture/spool.h"
#include "cli/commands.h"
#include "cli/events.h"
#include "fleet/net/grpc.h"
#include "fleet/net/http.h"

#define SHORTEST_TOKEN 16
#define MAX_TOKEN_BYTES 1024
#define BLANKS " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct serving {
	struct events events;
	struct service service;
	struct profiler_service profiler;
	struct http *http;
	struct grpc *grpc;
	char *token;
	bool has_service;
};

static void serving_deinit(struct serving *serving)
{
	http_stop(&serving->http);
	grpc_stop(&serving->grpc);
	if (serving->has_service)
		service_deinit(&serving->service);
	fd_close(&serving->events.others);
	events_close(&serving->events);
	free(serving->token);
}

static int read_token(const char *path, char **ret)
{
	cleanup_free char *text = NULL;
	int error = io_read_file(AT_FDCWD, path, MAX_TOKEN_BYTES, &text, NULL);

	if (error)
		return log_error(error, "cannot read the token in %s: %s", path, strerror(-error));

	const char *token =
		text + (starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);

	token += strspn(token, BLANKS);

	size_t length = strcspn(token, BLANKS);

	if (length < SHORTEST_TOKEN || token[length + strspn(token + length, BLANKS)])
		return log_error(-EINVAL,
				 "%s must hold one word of at least %d characters; make one with "
				 "'openssl rand -hex 32'",
				 path, SHORTEST_TOKEN);
	*ret = xasprintf("%.*s", (int)length, token);
	return 0;
}

static int follow(const struct serving *serving, int descriptor)
{
	if (epoll_ctl(serving->events.others, EPOLL_CTL_ADD, descriptor,
		      &(struct epoll_event){.events = EPOLLIN}))
		return log_error(-errno, "cannot set up the event loop: %m");
	return 0;
}

static int open_ports(struct serving *serving, struct serve_options *options)
{
	int fd;

	serving->profiler =
		(struct profiler_service){&serving->service, .allowed = &options->allowed};
	if (!options->http.is_off &&
	    ((fd = address_listen(&options->http.address, "listen")) < 0 ||
	     http_start(&serving->service, fd, serving->token, &serving->http) ||
	     follow(serving, http_descriptor(serving->http))))
		return -EIO;
	if (!options->capture.is_off &&
	    ((fd = address_listen(&options->capture.address, "capture-listen")) < 0 ||
	     grpc_start(&serving->profiler, fd, &serving->grpc) ||
	     follow(serving, grpc_descriptor(serving->grpc))))
		return -EIO;
	return 0;
}

static void announce(const struct serve_options *options)
{
	cleanup_free char *http = address_describe(&options->http.address),
			  *capture = address_describe(&options->capture.address);

	if (!options->http.is_off)
		log_info("metrics on http://%s/metrics", http);
	if (!options->capture.is_off)
		log_info("TensorBoard's capture on %s", capture);
	log_info("serving; captures go to %s", options->service.store.path);
}

static int prepare(struct serving *serving, struct options *options)
{
	struct serve_options *serve = &options->serve;
	enum uprobe_method *method = &options->capture.method;

	raise_descriptor_limit();
	if (kernel_prepare(method) ||
	    (serve->token_path && read_token(serve->token_path, &serving->token)) ||
	    spool_check_room() || events_open(&serving->events, false))
		return -EINVAL;
	serve->service.node.method = serve->service.orders.plan.method = *method;
	serving->events.others = epoll_create1(EPOLL_CLOEXEC);
	serving->has_service = true;
	if (service_init(&serving->service, &serve->service, &options->pids,
			 serving->events.wake) ||
	    follow(serving, serving->service.node.rings) || open_ports(serving, serve))
		return -EIO;
	if (console_start())
		return log_error(-EAGAIN, "cannot start a thread; check the limit on processes");
	announce(serve);
	return 0;
}

int command_serve(struct options *options)
{
	struct serving serving = {.events = EVENTS_CLOSED};
	int error = prepare(&serving, options);

	while (!error && !serving.events.interrupts) {
		int timeout_ms = service_poll(&serving.service);

		if (serving.grpc)
			grpc_poll(serving.grpc);
		if (serving.http && !http_poll(serving.http))
			timeout_ms = 0;
		events_wait(&serving.events, timeout_ms);
	}
	serving_deinit(&serving);
	console_stop(true);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
