/*
 * tensorflow.ProfilerService, which TensorBoard's CAPTURE PROFILE button calls. The request names a
 * directory for the server to write to. That is ignored: the client also saves whatever the reply
 * has as `tool_data`, under <host>_<port>.<name>, so each XSpace travels that way.
 */
#pragma once

#include "fleet/net/grpc_call.h"
#include "fleet/service.h"

typedef VEC(struct network) network_list;

/* Starts zeroed, but for the first two. */
struct profiler_service {
	struct service *service;
	const network_list *allowed;
	VEC(struct grpc_call *) waiting;
};

struct profile_request {
	uint64_t duration_ms, start_wall_ns;
	uint64_t version, host_level, device_level,
		python_level; /* the levels count from version 1 */
	struct protobuf_reader session;
	bool wants_xspace;
};

/* -EBADMSG if it is malformed. */
int profile_request_parse(struct protobuf_reader message, struct profile_request *ret);

/* Answers it now, or in a later poll. */
void profiler_service_begin(struct profiler_service *profiler, struct grpc_call *call,
			    struct protobuf_reader message);
void profiler_service_poll(struct profiler_service *profiler);

/* For every call, before it is freed. One that is still waiting has its capture ended. */
void profiler_service_end(struct profiler_service *profiler, struct grpc_call *call);
