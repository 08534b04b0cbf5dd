/* The HTTP port, on libmicrohttpd, in the service's own thread. */
#pragma once

#include "fleet/net/callers.h"
#include "fleet/service.h"

struct http;

/* Takes over the listening socket. `token` may be NULL, and must outlive it. Reports a failure. */
int http_start(struct service *service, int listener, const char *token, struct http **ret);
void http_stop(struct http **http);

/* Readable when it has work. */
int http_descriptor(const struct http *http);

/* Returns false if it has more to do at once. */
bool http_poll(struct http *http);
