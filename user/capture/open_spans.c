#include "capture/open_spans.h"

#include "base/clock.h"

/* More can only be labels that are entered and never left. The oldest is then ended. */
#define MAX_OPEN 4096

/*
 * One probe sees the RecordFunction and another the object that holds it, 16 bytes earlier. Both
 * are over 300 bytes long, so no other can lie this near.
 */
#define SAME_OBJECT_BYTES 64

#define NOT_FOUND SIZE_MAX

void open_spans_deinit(struct open_spans *spans)
{
	vec_for_each (span, &spans->list)
		free(span->name);
	vec_free(&spans->list);
	vec_free(&spans->passes);
	map_free(&spans->sites);
	map_free(&spans->iterators);
}

bool label_objects_match(uint64_t a, uint64_t b)
{
	return max_u64(a, b) - min_u64(a, b) <= SAME_OBJECT_BYTES;
}

static size_t find_label(const struct open_spans *spans, uint64_t object)
{
	for (size_t i = spans->list.count; i-- > 0;) {
		if (spans->list.items[i].name &&
		    label_objects_match(spans->list.items[i].key, object))
			return i;
	}
	return NOT_FOUND;
}

void open_spans_note_site(struct open_spans *spans, uint32_t tid, uint32_t call,
			  struct loop_objects objects)
{
	*map_at(&spans->sites, tid + UINT64_C(1)) = (uint64_t)objects.pass << 32 | call;
	*map_at(&spans->iterators, tid + UINT64_C(1)) = objects.iterator;
}

static struct loop_site take_site(struct open_spans *spans, uint32_t tid, bool is_fetch)
{
	uint64_t noted = 0, iterator = 0;

	map_take(&spans->sites, tid + UINT64_C(1), &noted);
	if (spans->latest_site.id != (uint32_t)noted)
		spans->latest_site = loop_site_of(spans->stacks, (uint32_t)noted);
	spans->latest_site.pass = (uint32_t)(noted >> 32);
	map_take(&spans->iterators, tid + UINT64_C(1), &iterator);
	spans->latest_site.iterator = (uint32_t)iterator;
	if (is_fetch) {
		spans->latest_site.loops_back =
			loop_goes_back(spans->stacks, spans->latest_fetch, (uint32_t)noted);
		spans->latest_fetch = (uint32_t)noted;
	}
	return spans->latest_site;
}

static void note_pass(struct open_spans *spans, const struct marker_event *event)
{
	struct backward_pass *latest = spans->passes.count ? vec_last(&spans->passes) : NULL;

	if (event->kind == MARKER_UPDATE && event->is_end && latest) {
		latest->is_updated = true;
	} else if (event->kind != MARKER_BACKWARD) {
		return;
	} else if (event->is_end) {
		if (latest && latest->begin_ns == event->begin_ns)
			latest->end_ns = event->at.time_ns;
	} else if (!latest || latest->end_ns != NEVER) {
		if (spans->passes.count == KEPT_PASSES)
			vec_remove(&spans->passes, 0);
		vec_push(&spans->passes, (struct backward_pass){event->begin_ns, NEVER, false});
	}
}

static void tell_steps(struct open_spans *spans, const struct open_span *span, uint64_t time_ns,
		       bool is_end)
{
	struct marker_event event = {
		.at = {time_ns, spool_offset(spans->spool)},
		.begin_ns = span->begin_ns,
		.tid = span->tid,
		.kind = span->kind,
		.is_end = is_end,
		.outcome = span->outcome,
	};

	if (!is_end && (span->kind & (MARKER_BATCH | MARKER_SEED)))
		event.site = take_site(spans, span->tid, span->kind == MARKER_BATCH);
	if (span->kind == MARKER_SEED && !event.site.in_loader && !spans->lacks_sites)
		return;

	/* A window that begins with this span needs the stack that came just before it. */
	if (!is_end && spans->spooling && spans->lead_in_tid == span->tid)
		event.at.spool_offset = spans->lead_in_offset;
	spans->lead_in_tid = 0;
	vec_for_each (other, &spans->list) {
		if (other->tid == span->tid && other->begin_ns <= span->begin_ns)
			event.inside |= other->kind;
		else if (other->tid == span->tid && other->kind == span->kind)
			event.is_outlived = true;
	}
	note_pass(spans, &event);
	steps_feed(spans->steps, &event);
}

static void write_span(const struct open_spans *spans, const struct open_span *span,
		       uint64_t end_ns, uint16_t flags, uint32_t only_window)
{
	spool_append_span(spans->spool,
			  (struct spool_span){
				  .header = {.tid = span->tid, .time_ns = end_ns},
				  .begin_ns = span->begin_ns,
				  .only_window = only_window,
				  .name_length = span->name_length,
				  .flags = flags | (span->name ? 0 : SPOOL_SPAN_BACKWARD),
			  },
			  span->name ? span->name : "", NULL, 0);
}

static void finish(struct open_spans *spans, const struct open_span *span, uint64_t time_ns,
		   uint16_t flags)
{
	if (spans->spooling)
		write_span(spans, span, time_ns, flags, 0);
	tell_steps(spans, span, time_ns, true);
}

static void end_span(struct open_spans *spans, size_t index, uint64_t time_ns, uint16_t flags)
{
	struct open_span span = spans->list.items[index];

	vec_remove(&spans->list, index);
	finish(spans, &span, time_ns, flags);
	free(span.name);
}

static void begin_span(struct open_spans *spans, struct open_span span)
{
	if (spans->list.count == MAX_OPEN)
		end_span(spans, 0, span.begin_ns, SPOOL_SPAN_UNFINISHED);
	tell_steps(spans, &span, span.begin_ns, false);
	vec_push(&spans->list, span);
}

char *label_copy_name(const char *text, size_t length, bool was_cut, uint16_t *ret_length)
{
	static const char CUT[] = "...";
	char *name = xcalloc(length + sizeof(CUT), 1), *end = mempcpy(name, text, length);

	*ret_length = (uint16_t)(stpcpy(end, was_cut ? CUT : "") - name);
	return name;
}

static char *copy_name(const struct rec_label *label, uint16_t *length)
{
	static const char UNREADABLE[] = "(unreadable label)";
	size_t full = label->marker.name_length;
	size_t kept = min_u64(full, label->marker.header.size - sizeof(label->marker));

	if (full == LABEL_UNREADABLE)
		return label_copy_name(UNREADABLE, strlen(UNREADABLE), false, length);
	return label_copy_name(label->name, kept, kept < full, length);
}

void open_spans_begin_label(struct open_spans *spans, const struct rec_label *label)
{
	const struct rec_header *header = &label->marker.header;
	struct open_span span = {
		.key = label->marker.object, .begin_ns = header->time_ns, .tid = header->tid};
	size_t freed = find_label(spans, span.key);

	if (freed != NOT_FOUND) /* its memory is in use again, so it went without an exit */
		end_span(spans, freed, header->time_ns, SPOOL_SPAN_UNFINISHED);
	span.name = copy_name(label, &span.name_length);
	span.kind = steps_classify(spans->steps, span.name, span.name_length);
	begin_span(spans, span);
}

bool open_spans_has_label(const struct open_spans *spans, uint64_t object)
{
	return find_label(spans, object) != NOT_FOUND;
}

bool open_spans_end_label(struct open_spans *spans, uint64_t object, uint64_t time_ns,
			  enum fetch_outcome outcome)
{
	size_t index = find_label(spans, object);

	if (index == NOT_FOUND)
		return false;
	spans->list.items[index].outcome = (uint8_t)outcome;
	end_span(spans, index, time_ns, 0);
	return true;
}

static size_t innermost_backward(const struct open_spans *spans, uint32_t tid)
{
	for (size_t i = spans->list.count; i-- > 0;) {
		if (!spans->list.items[i].name && spans->list.items[i].tid == tid)
			return i;
	}
	return NOT_FOUND;
}

/* Ends the thread's backward passes that were entered below `sp`: their frames are gone. */
static void unwind(struct open_spans *spans, const struct rec_header *header, uint64_t sp,
		   uint16_t flags)
{
	size_t index;

	while ((index = innermost_backward(spans, header->tid)) != NOT_FOUND &&
	       spans->list.items[index].key < sp)
		end_span(spans, index, header->time_ns, flags);
}

void open_spans_follow(struct open_spans *spans, const struct rec_marker *marker)
{
	const struct rec_header *header = &marker->header;
	struct open_span span = {
		.key = marker->sp,
		.begin_ns = header->time_ns,
		.tid = header->tid,
		.kind = MARKER_BACKWARD,
	};

	if (marker->role == SITE_SEED || marker->role == SITE_FUNCTION) {
		span.kind = marker->role == SITE_SEED ? MARKER_SEED : MARKER_CHOSEN;
		tell_steps(spans, &span, header->time_ns, false);
	} else if (marker->role == SITE_CATCH) {
		unwind(spans, header, marker->sp + 1, SPOOL_SPAN_THREW);
	} else if (marker->role == SITE_BACKWARD_ENTER) {
		unwind(spans, header, marker->sp + 1, SPOOL_SPAN_UNFINISHED);
		begin_span(spans, span);
	} else {
		unwind(spans, header, marker->sp, SPOOL_SPAN_UNFINISHED);

		size_t index = innermost_backward(spans, header->tid);

		span.begin_ns = spans->abandoned_ns;
		if (index != NOT_FOUND)
			end_span(spans, index, header->time_ns, 0);
		else
			finish(spans, &span, header->time_ns,
			       span.begin_ns ? SPOOL_SPAN_UNFINISHED : 0);
	}
}

void open_spans_abandon(struct open_spans *spans, uint64_t last_good_ns, uint64_t now_ns)
{
	while (spans->list.count)
		end_span(spans, spans->list.count - 1, last_good_ns, SPOOL_SPAN_UNFINISHED);
	spans->abandoned_ns = now_ns;
}

void open_spans_abandon_labels(struct open_spans *spans, uint64_t last_good_ns)
{
	for (size_t i = spans->list.count; i-- > 0;) {
		if (spans->list.items[i].name)
			end_span(spans, i, last_good_ns, SPOOL_SPAN_UNFINISHED);
	}
}

void open_spans_snapshot(const struct open_spans *spans, const struct recording *recording)
{
	vec_for_each (span, &spans->list)
		write_span(spans, span, recording->end.time_ns, SPOOL_SPAN_UNFINISHED,
			   recording->window);
}
