/* What each HTTP request is answered with. docs/serve.md lists the routes. */
#pragma once

#include "fleet/net/callers.h"
#include "fleet/service.h"

struct query_item {
	const char *key, *value; /* the second is "" if none was given */
};

struct request {
	const char *method, *path;
	VEC(struct query_item) query;
	struct rights rights;
};

struct answer {
	unsigned status; /* 0: ask again once the capture in `body` has ended */
	const char *type;
	char *body; /* malloc()ed; NULL for a file */
	size_t size;
	int file;
	char *location; /* the same, or NULL */
};

struct answer routes_answer(struct service *service, const struct request *request);

struct answer routes_refuse(unsigned status, const char *format, ...) PRINTF_LIKE(2);
