#include "capture/collectives.h"

/* More can only be ones whose end was not seen. */
#define MAX_WAITING 1024

void collectives_deinit(struct collectives *collectives)
{
	vec_for_each (record, &collectives->waiting)
		free(*record);
	vec_free(&collectives->waiting);
	vec_free(&collectives->ends);
	map_free(&collectives->free_since_ns);
}

/* The caller frees it. NULL if there is none. */
static struct rec_operator *take(struct collectives *collectives, uint64_t work)
{
	for (size_t i = 0; i < collectives->waiting.count; i++) {
		struct rec_operator *record = collectives->waiting.items[i];

		if (record->sp == work) {
			vec_remove(&collectives->waiting, i);
			return record;
		}
	}
	return NULL;
}

void collectives_begin(struct collectives *collectives, const struct rec_operator *record)
{
	size_t size = record->header.size;

	free(take(collectives, collectives->waiting.count == MAX_WAITING
				       ? collectives->waiting.items[0]->sp
				       : record->sp));
	if (*(const char *)(record + 1))
		vec_push(&collectives->waiting, memcpy(xcalloc(size, 1), record, size));
}

static void write_span(struct spool *spool, const struct rec_operator *record,
		       struct spool_span span)
{
	const char *title = (const char *)(record + 1);

	span.name_length = (uint16_t)strnlen(title, COLLECTIVE_TITLE_BYTES);
	spool_append_span(spool, span, title, title + COLLECTIVE_TITLE_BYTES,
			  record->header.size - sizeof(*record) - COLLECTIVE_TITLE_BYTES);
}

void collectives_describe(const struct collectives *collectives, struct recording *recording)
{
	vec_for_each (end, &collectives->ends) {
		if (end->time_ns >= recording->begin.time_ns)
			vec_push(&recording->numbered_collectives, *end);
	}
}

/* A thread takes up a collective when it is made, or when it has finished the one before. */
void collectives_end(struct collectives *collectives, const struct rec_marker *marker,
		     struct spool *spool)
{
	cleanup_free struct rec_operator *record = take(collectives, marker->object);

	if (record && record->site) {
		if (collectives->ends.count == MAX_COLLECTIVE_ENDS)
			vec_remove(&collectives->ends, 0);
		vec_push(&collectives->ends,
			 (struct collective_end){record->site, marker->header.time_ns});
	}
	if (!record || !spool)
		return;

	uint64_t *free_since_ns =
		map_at(&collectives->free_since_ns, marker->header.tid + UINT64_C(1));

	write_span(
		spool, record,
		(struct spool_span){.header = marker->header,
				    .begin_ns = max_u64(record->header.time_ns, *free_since_ns)});
	*free_since_ns = marker->header.time_ns;
}
