#include "fleet/net/grpc.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <nghttp2/nghttp2.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/log.h"

#define MAX_REQUEST_BYTES (16U << 10)
#define MAX_STREAMS 4
#define MAX_PATH_BYTES 256
#define PREFIX_BYTES 5 /* whether it is compressed, and its length */

/* The most that one connection gets in a turn. */
#define READ_BYTES (16U << 10)
#define TURN_BYTES (1U << 20)
#define ACCEPTS 64

struct stream {
	struct grpc_call call;
	int32_t id;
	bool is_begun, is_sent;
	size_t piece;
	uint64_t offset; /* in that */
};

struct connection {
	struct grpc *grpc;
	struct caller *caller;
	nghttp2_session *session;
	VEC(struct stream *) streams;
	size_t sent; /* in this turn */
	bool awaits_room, is_readable;
};

struct grpc {
	struct profiler_service *profiler;
	int listener, events;
	nghttp2_session_callbacks *callbacks;
	struct callers callers;
	VEC(struct connection *) connections;
};

static void end_stream(struct connection *connection, size_t index)
{
	struct stream *stream = connection->streams.items[index];
	struct grpc_call *call = &stream->call;

	profiler_service_end(connection->grpc->profiler, call);
	vec_for_each (piece, &call->reply) {
		vec_free(&piece->bytes);
		fd_close(&piece->file);
	}
	vec_free(&call->reply);
	vec_free(&call->request);
	free(call->path);
	free(call->failure);
	free(stream);
	vec_remove(&connection->streams, index);
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
	struct connection *connection = context;

	if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
		return 0;
	if (connection->streams.count >= MAX_STREAMS)
		return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;

	struct stream *stream = xcalloc(1, sizeof(*stream));

	*stream = (struct stream){{connection->caller, .path = NULL}, .id = frame->hd.stream_id};
	vec_push(&connection->streams, stream);
	return nghttp2_session_set_stream_user_data(session, stream->id, stream);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
		     size_t name_length, const uint8_t *value, size_t length, uint8_t flags,
		     void *context)
{
	struct stream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);

	(void)name_length, (void)flags, (void)context;
	if (stream && !stream->call.path && strcmp((const char *)name, ":path") == 0)
		stream->call.path = xasprintf("%.*s", (int)min_u64(length, MAX_PATH_BYTES), value);
	return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
		   size_t length, void *context)
{
	struct stream *stream = nghttp2_session_get_stream_user_data(session, id);

	(void)flags, (void)context;
	if (!stream || stream->call.is_answered)
		return 0;
	if (stream->call.request.count + length > MAX_REQUEST_BYTES)
		grpc_call_fail(&stream->call, GRPC_RESOURCE_EXHAUSTED, "a request may have 16 KB");
	else
		protobuf_append(&stream->call.request, data, length);
	return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
	struct connection *connection = context;
	struct stream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
	uint32_t length = 0;

	if (frame->hd.type > NGHTTP2_HEADERS || !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM) ||
	    !stream || stream->is_begun || stream->call.is_answered)
		return 0;

	struct grpc_call *call = &stream->call;

	stream->is_begun = true;
	if (call->request.count >= PREFIX_BYTES)
		memcpy(&length, call->request.items + 1, sizeof(length));
	if (!call->path || (uint64_t)ntohl(length) + PREFIX_BYTES != call->request.count)
		grpc_call_fail(call, GRPC_INVALID_ARGUMENT, "the request is not one gRPC message");
	else if (call->request.items[0])
		grpc_call_fail(call, GRPC_UNIMPLEMENTED, "compressed requests are not read");
	else
		profiler_service_begin(connection->grpc->profiler, call,
				       (struct protobuf_reader){call->request.items + PREFIX_BYTES,
								ntohl(length)});
	return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t id, uint32_t error, void *context)
{
	struct connection *connection = context;

	(void)session, (void)error;
	for (size_t i = connection->streams.count; i-- > 0;) {
		if (connection->streams.items[i]->id == id)
			end_stream(connection, i);
	}
	return 0;
}

static ssize_t on_send(nghttp2_session *session, const uint8_t *data, size_t length, int flags,
		       void *context)
{
	struct connection *connection = context;
	ssize_t sent = connection->sent < TURN_BYTES
			       ? send(connection->caller->socket, data, length, MSG_NOSIGNAL)
			       : 0;

	(void)session, (void)flags;
	if (sent > 0) {
		connection->sent += (size_t)sent;
		return sent;
	}
	return sent == 0 || errno == EAGAIN ? NGHTTP2_ERR_WOULDBLOCK : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static nghttp2_nv header(const char *name, const char *value)
{
	return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

static ssize_t read_reply(nghttp2_session *session, int32_t id, uint8_t *buffer, size_t room,
			  uint32_t *flags, nghttp2_data_source *source, void *context)
{
	struct stream *stream = source->ptr;
	const struct reply_piece *piece = &stream->call.reply.items[stream->piece];
	uint64_t head = piece->bytes.count, size = head + piece->file_size;
	size_t length = min_u64(room, (stream->offset < head ? head : size) - stream->offset);
	nghttp2_nv status = header("grpc-status", "0");

	(void)context;
	if (stream->offset < head)
		memcpy(buffer, piece->bytes.items + stream->offset, length);
	else if (io_read_at(piece->file, buffer, length, stream->offset - head))
		return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
	stream->offset += length;
	if (stream->offset == size) {
		stream->piece++;
		stream->offset = 0;
	}
	if (stream->piece == stream->call.reply.count) {
		*flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
		nghttp2_submit_trailer(session, id, &status, 1);
	}
	return (ssize_t)length;
}

static char *percent_encode(const char *text)
{
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);

	for (const unsigned char *at = (const void *)text; *at; at++)
		fprintf(out, *at < ' ' || *at > '~' || *at == '%' ? "%%%02X" : "%c", *at);
	return text_buffer_close(&buffer);
}

static void prepend_prefix(struct grpc_call *call)
{
	struct reply_piece prefix = {.file = -1};
	uint64_t size = 0;

	vec_for_each (piece, &call->reply)
		size += piece->bytes.count + piece->file_size;
	vec_push(&prefix.bytes, 0);
	protobuf_append(&prefix.bytes, &(uint32_t){htonl((uint32_t)size)}, sizeof(uint32_t));
	vec_push(&call->reply, prefix);
	memmove(call->reply.items + 1, call->reply.items, (call->reply.count - 1) * sizeof(prefix));
	call->reply.items[0] = prefix;
}

static void submit(const struct connection *connection, struct stream *stream)
{
	struct grpc_call *call = &stream->call;
	cleanup_free char *status = xasprintf("%d", call->status),
			  *message = percent_encode(call->failure ? call->failure : "");
	const nghttp2_nv headers[] = {
		header(":status", "200"), header("content-type", "application/grpc"),
		header("grpc-status", status), header("grpc-message", message)};

	stream->is_sent = true;
	prepend_prefix(call);
	nghttp2_submit_response(
		connection->session, stream->id, headers, call->failure ? 4 : 2,
		call->failure ? NULL : &(nghttp2_data_provider){{.ptr = stream}, read_reply});
}

static void close_connection(struct grpc *grpc, size_t index)
{
	struct connection *connection = grpc->connections.items[index];

	nghttp2_session_del(connection->session);
	while (connection->streams.count)
		end_stream(connection, 0);
	epoll_ctl(grpc->events, EPOLL_CTL_DEL, connection->caller->socket, NULL);
	close(connection->caller->socket);
	callers_remove(&grpc->callers, connection->caller);
	vec_free(&connection->streams);
	free(connection);
	vec_remove(&grpc->connections, index);
}

static void accept_some(struct grpc *grpc)
{
	const nghttp2_settings_entry limit = {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS};

	for (int i = 0, fd; i < ACCEPTS && (fd = accept4(grpc->listener, NULL, NULL,
							 SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;
	     i++) {
		struct connection *connection = xcalloc(1, sizeof(*connection));

		*connection = (struct connection){grpc, .caller = callers_add(&grpc->callers, fd)};
		vec_push(&grpc->connections, connection);
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
		if (nghttp2_session_server_new(&connection->session, grpc->callbacks, connection) ||
		    nghttp2_submit_settings(connection->session, 0, &limit, 1) ||
		    epoll_ctl(grpc->events, EPOLL_CTL_ADD, fd,
			      &(struct epoll_event){EPOLLIN, {connection}}))
			close_connection(grpc, grpc->connections.count - 1);
	}
}

static bool receive(struct connection *connection)
{
	uint8_t buffer[READ_BYTES];
	ssize_t count = recv(connection->caller->socket, buffer, sizeof(buffer), 0);

	connection->is_readable = false;
	return count < 0 ? errno == EAGAIN
			 : count && nghttp2_session_mem_recv(connection->session, buffer,
							     (size_t)count) >= 0;
}

/* Returns whether it goes on. */
static bool serve(struct grpc *grpc, struct connection *connection)
{
	bool is_busy = false;

	if (connection->caller->is_dropped || (connection->is_readable && !receive(connection)))
		return false;
	vec_for_each (stream, &connection->streams) {
		if ((*stream)->call.is_answered && !(*stream)->is_sent)
			submit(connection, *stream);
		is_busy |= (*stream)->is_begun && !(*stream)->call.failure;
	}
	if (is_busy != connection->caller->is_busy)
		caller_set_busy(connection->caller, is_busy);
	connection->sent = 0;
	if (nghttp2_session_send(connection->session))
		return false;

	bool awaits_room = nghttp2_session_want_write(connection->session);

	if (awaits_room != connection->awaits_room)
		epoll_ctl(grpc->events, EPOLL_CTL_MOD, connection->caller->socket,
			  &(struct epoll_event){EPOLLIN | (awaits_room ? EPOLLOUT : 0),
						{connection}});
	connection->awaits_room = awaits_room;
	return awaits_room || nghttp2_session_want_read(connection->session);
}

void grpc_poll(struct grpc *grpc)
{
	struct epoll_event ready[ACCEPTS];
	int count = epoll_wait(grpc->events, ready, ACCEPTS, 0);

	for (int i = 0; i < count; i++) {
		if (ready[i].data.ptr)
			((struct connection *)ready[i].data.ptr)->is_readable = true;
		else
			accept_some(grpc);
	}
	callers_expire(&grpc->callers);
	profiler_service_poll(grpc->profiler);
	for (size_t i = grpc->connections.count; i-- > 0;) {
		if (!serve(grpc, grpc->connections.items[i]))
			close_connection(grpc, i);
	}
}

int grpc_start(struct profiler_service *profiler, int listener, struct grpc **ret)
{
	struct grpc *grpc = *ret = xcalloc(1, sizeof(*grpc));

	*grpc = (struct grpc){profiler, listener, .events = epoll_create1(EPOLL_CLOEXEC)};
	if (grpc->events < 0 || nghttp2_session_callbacks_new(&grpc->callbacks) ||
	    epoll_ctl(grpc->events, EPOLL_CTL_ADD, listener,
		      &(struct epoll_event){.events = EPOLLIN}))
		return log_error(-EIO, "cannot start the gRPC server: %m");
	nghttp2_session_callbacks_set_on_begin_headers_callback(grpc->callbacks, on_begin_headers);
	nghttp2_session_callbacks_set_on_header_callback(grpc->callbacks, on_header);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(grpc->callbacks, on_data);
	nghttp2_session_callbacks_set_on_frame_recv_callback(grpc->callbacks, on_frame);
	nghttp2_session_callbacks_set_on_stream_close_callback(grpc->callbacks, on_stream_close);
	nghttp2_session_callbacks_set_send_callback(grpc->callbacks, on_send);
	return 0;
}

void grpc_stop(struct grpc **grpc)
{
	if (!*grpc)
		return;
	while ((*grpc)->connections.count)
		close_connection(*grpc, 0);
	nghttp2_session_callbacks_del((*grpc)->callbacks);
	callers_deinit(&(*grpc)->callers);
	vec_free(&(*grpc)->connections);
	fd_close(&(*grpc)->listener);
	fd_close(&(*grpc)->events);
	free(*grpc);
	*grpc = NULL;
}

int grpc_descriptor(const struct grpc *grpc)
{
	return grpc->events;
}
