/* One unary gRPC call, between the transport (grpc.c) and the service that answers it. */
#pragma once

#include "fleet/net/callers.h"
#include "output/protobuf.h"

enum grpc_status {
	GRPC_OK = 0,
	GRPC_INVALID_ARGUMENT = 3,
	GRPC_NOT_FOUND = 5,
	GRPC_PERMISSION_DENIED = 7,
	GRPC_RESOURCE_EXHAUSTED = 8,
	GRPC_UNIMPLEMENTED = 12,
	GRPC_INTERNAL = 13,
};

/* Bytes, and then the whole of a file unless that is -1. */
struct reply_piece {
	protobuf bytes;
	int file;
	uint64_t file_size;
};

struct grpc_call {
	const struct caller *caller;
	char *path;
	protobuf request; /* with the message's prefix */

	/* Set by the service. It is answered once it has a failure, or `is_answered`. */
	bool is_answered;
	enum grpc_status status;
	char *failure;
	VEC(struct reply_piece) reply;

	/* While it waits for a capture. */
	char *capture, *session;
	bool wants_xspace;
};

static inline void grpc_call_fail(struct grpc_call *call, enum grpc_status status, const char *why)
{
	call->is_answered = true;
	call->status = status;
	call->failure = xstrdup(why);
}
