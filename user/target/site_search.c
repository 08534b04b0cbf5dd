#include "target/site_search.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "base/log.h"

int site_search_start(struct site_search *search, const struct process *process,
		      const struct library *library, struct site_query query, int wake)
{
	int error = 0;

	search->key = site_cache_key(process, library, query);
	if (site_cache_read(SITE_CACHE_DIRECTORY, &search->key, &search->cached)) {
		if (query.kind == QUERY_OPERATORS)
			log_debug("pid %d: the operators' sites are from the cache", process->pid);
		eventfd_write(wake, 1);
	} else {
		error = site_finder_start(&search->finder, library, query);
	}
	search->is_pending = !error;
	return error;
}

void site_search_stop(struct site_search *search)
{
	child_stop(&search->finder);
	sites_free(&search->cached);
	*search = (struct site_search){0};
}

int site_search_finish(struct site_search *search, struct sites *ret)
{
	if (!child_running(&search->finder)) {
		*ret = search->cached;
		*search = (struct site_search){0};
		return 0;
	}

	int error = site_finder_finish(&search->finder, false, ret);

	if (!error)
		site_cache_write(SITE_CACHE_DIRECTORY, &search->key, ret);
	search->is_pending = error == -EAGAIN;
	return error;
}
