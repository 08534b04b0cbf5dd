#include "capture/recorder.h"

#include "base/clock.h"

int recorder_init(struct recorder *recorder, struct steps *steps)
{
	recorder->markers_since_ns = recorder->operators_since_ns = NEVER;
	recorder->spans = (struct open_spans){.steps = steps, .spool = &recorder->spool};
	return spool_open(&recorder->spool);
}

void recorder_deinit(struct recorder *recorder)
{
	open_spans_deinit(&recorder->spans);
	spool_close(&recorder->spool);
	vec_free(&recorder->sites);
}

static int compare_sites(const void *a, const void *b)
{
	return COMPARE(((const struct operator_site *)a)->address,
		       ((const struct operator_site *)b)->address);
}

void recorder_set_operators(struct recorder *recorder, const struct sites *sites,
			    const struct library *library)
{
	vec_for_each (site, &sites->list)
		vec_push(&recorder->sites,
			 (struct operator_site){
				 .address = (uint32_t)library_address_of(library, site->offset),
				 .stack_used = site->stack_used,
				 .name = site->name,
				 .kind = site->role == SITE_OPERATOR_ENTER ? SPOOL_ENTER
									   : SPOOL_EXIT,
			 });
	if (recorder->sites.count)
		qsort(recorder->sites.items, recorder->sites.count, sizeof(struct operator_site),
		      compare_sites);
}

/* The counters wrap, and a thread may write an older value than another just did. */
static uint32_t advance(uint32_t *known, uint32_t seen)
{
	uint32_t growth = (int32_t)(seen - *known) > 0 ? seen - *known : 0;

	*known += growth;
	return growth;
}

void recorder_note_losses(struct recorder *recorder, uint32_t lost, uint32_t lost_markers,
			  uint64_t now_ns)
{
	struct spool_gap gap = {
		.header = {.size = sizeof(gap), .kind = SPOOL_GAP, .time_ns = now_ns},
		.since_ns = recorder->latest_ns,
		.lost = advance(&recorder->lost, lost),
		.lost_markers = advance(&recorder->lost_markers, lost_markers),
	};

	if ((gap.lost || gap.lost_markers) && recorder->spans.spooling)
		spool_append(&recorder->spool, &gap.header);
	if (gap.lost_markers)
		open_spans_abandon(&recorder->spans, recorder->latest_ns, now_ns);
}

static void write_frame(struct recorder *recorder, const struct rec_header *header, uint32_t kind,
			uint64_t sp, uint32_t name)
{
	struct spool_frame frame = {
		.header = {sizeof(frame), (uint16_t)kind, header->tid, header->time_ns},
		.sp = sp,
		.name = name,
	};

	if (recorder->spans.spooling)
		spool_append(&recorder->spool, &frame.header);
}

static void on_operator(struct recorder *recorder, const struct rec_operator *hit)
{
	const struct operator_site key = {.address = hit->site};
	const struct operator_site *site = bsearch(
		&key, recorder->sites.items, recorder->sites.count, sizeof(key), compare_sites);

	recorder->operator_hits++;
	if (hit->lost != recorder->lost)
		recorder_note_losses(recorder, hit->lost, recorder->lost_markers,
				     hit->header.time_ns);
	if (site)
		write_frame(recorder, &hit->header, site->kind, hit->sp + site->stack_used,
			    site->name);
}

static void on_marker(struct recorder *recorder, const struct rec_marker *marker)
{
	struct label_exit *learned = &recorder->label_exit;

	switch (marker->role) {
	case SITE_LABEL_HELD:
		learned->held_agreed += open_spans_has_label(&recorder->spans, marker->object);
		break;
	case SITE_LABEL_END:
		if (open_spans_end_label(&recorder->spans, marker))
			label_exit_saw_end(learned, marker->object, marker->caller);
		break;
	case SITE_LABEL_RELEASE:
		if (!open_spans_end_label(&recorder->spans, marker))
			learned->release_agreed +=
				label_objects_match(marker->object, learned->last_ended);
		break;
	case SITE_CATCH:
		write_frame(recorder, &marker->header, SPOOL_UNWIND, marker->sp, 0);
		open_spans_follow(&recorder->spans, marker);
		break;
	default:
		open_spans_follow(&recorder->spans, marker);
	}
}

void recorder_handle(void *context, const struct rec_header *record)
{
	struct recorder *recorder = context;
	const struct rec_marker *marker = (const void *)record;

	if (record->time_ns < recorder->markers_since_ns)
		return;
	recorder->spans.spooling = record->time_ns >= recorder->operators_since_ns;
	if (record->kind != REC_OPERATOR)
		recorder_note_losses(recorder, marker->lost, marker->lost_markers, record->time_ns);

	if (record->kind == REC_OPERATOR)
		on_operator(recorder, (const void *)record);
	else if (record->kind == REC_LABEL)
		open_spans_begin_label(&recorder->spans, (const void *)record);
	else if (record->kind == REC_MARKER)
		on_marker(recorder, marker);
	else if (recorder->spans.spooling)
		spool_append(&recorder->spool,
			     &(struct rec_header){sizeof(*record), SPOOL_FAILED_READ, record->tid,
						  record->time_ns});
	recorder->latest_ns = max_u64(recorder->latest_ns, record->time_ns);
}
