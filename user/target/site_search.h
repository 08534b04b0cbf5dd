/* A library's sites, from the cache or else from a child, without blocking. */
#pragma once

#include "target/site_cache.h"
#include "target/site_finder.h"

/* A zeroed one is idle. */
struct site_search {
	bool is_pending;
	struct child finder; /* unless the cache had them */
	struct site_key key;
	struct sites cached;
};

/* Reports a failure. The end shows by SIGCHLD, or by a write to the eventfd `wake`. */
int site_search_start(struct site_search *search, const struct process *process,
		      const struct library *library, struct site_query query, int wake);
void site_search_stop(struct site_search *search);

/* Of a pending one. Fails as site_finder_finish() does. */
int site_search_finish(struct site_search *search, struct sites *ret);
