/* The capture port: unary gRPC over cleartext HTTP/2, on nghttp2, in the service's own thread. */
#pragma once

#include "fleet/net/profiler_service.h"

struct grpc;

/* Takes over the listening socket. `profiler` must outlive it. Reports a failure. */
int grpc_start(struct profiler_service *profiler, int listener, struct grpc **ret);
void grpc_stop(struct grpc **grpc);

/* Readable when it has work. */
int grpc_descriptor(const struct grpc *grpc);

void grpc_poll(struct grpc *grpc);
