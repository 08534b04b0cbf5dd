#include "timeline/file/event_pairs.h"

#include "base/names.h"
#include "base/vec.h"

/* For the beginnings that wait, and again for the names of their threads. */
#define MAX_BYTES (32U << 20)
#define MAX_SEARCHED 256

struct beginning {
	struct beginning *outer; /* on the same thread */
	struct trace_event event;
	char text[]; /* which the event points into */
};

struct pairing {
	const struct trace_visitor *visitor;
	struct names threads;
	VEC(struct thread_pairs {
		struct beginning *innermost;
		uint64_t skipped; /* beginnings inside that one, for which there was no room */
	}) open;		  /* by thread */
	size_t waiting_bytes, thread_bytes;
	uint64_t unpaired;
};

/* NULL if there are too many. */
static struct thread_pairs *thread_of(struct pairing *pairing, const struct trace_event *event)
{
	cleanup_free char *key =
		xasprintf("%.*s %.*s", (int)min_u64(event->pid.length, 64), event->pid.at ?: "",
			  (int)min_u64(event->tid.length, 64), event->tid.at ?: "");
	uint32_t id = names_find(&pairing->threads, key, strlen(key));

	if (id == NAME_NONE && pairing->thread_bytes < MAX_BYTES) {
		id = names_add(&pairing->threads, key, strlen(key));
		pairing->thread_bytes += strlen(key) + 4 * sizeof(struct name);
		vec_push(&pairing->open, (struct thread_pairs){0});
	}
	return id == NAME_NONE ? NULL : &pairing->open.items[id];
}

static void begin(struct pairing *pairing, struct thread_pairs *thread,
		  const struct trace_event *event)
{
	size_t size = sizeof(struct beginning) + event->whole.length;

	if (thread->skipped || pairing->waiting_bytes + size > MAX_BYTES) {
		thread->skipped++;
		pairing->unpaired++;
		return;
	}

	struct beginning *kept = xcalloc(1, size);
	struct trace_event *copy = &kept->event;
	struct json *members[] = {&copy->whole, &copy->category, &copy->name, &copy->pid,
				  &copy->tid,	&copy->id,	 &copy->args};

	*kept = (struct beginning){thread->innermost, *event};
	memcpy(kept->text, event->whole.at, event->whole.length);
	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		if (members[i]->length)
			members[i]->at = kept->text + (members[i]->at - event->whole.at);
	}
	thread->innermost = kept;
	pairing->waiting_bytes += size;
}

/* An end need have no name. One that has is matched by it, in case spans overlap or one is lost. */
static struct beginning **find_beginning(struct thread_pairs *thread, struct json name)
{
	struct beginning **link = &thread->innermost;

	for (int depth = 0; *link && depth < MAX_SEARCHED; depth++, link = &(*link)->outer) {
		struct json its = (*link)->event.name;

		if (name.length <= strlen("\"\"") ||
		    (its.length == name.length && memcmp(its.at, name.at, name.length) == 0))
			return link;
	}
	return NULL;
}

static void end(struct pairing *pairing, struct thread_pairs *thread,
		const struct trace_event *event)
{
	struct beginning **link = thread->skipped ? NULL : find_beginning(thread, event->name);

	if (!link) {
		thread->skipped -= thread->skipped != 0;
		pairing->unpaired++;
		return;
	}

	cleanup_free struct beginning *kept = *link;
	struct trace_event *span = &kept->event;

	*link = kept->outer;
	pairing->waiting_bytes -= sizeof(*kept) + span->whole.length;
	span->phase = 'X';
	span->has_time &= event->has_time && event->time_ns >= span->time_ns;
	span->duration_ns = event->time_ns - span->time_ns;
	span->args = span->args.length ? span->args : event->args;
	pairing->visitor->event(pairing->visitor->context, span);
}

static void on_event(void *context, const struct trace_event *event)
{
	struct pairing *pairing = context;

	if (event->phase != 'B' && event->phase != 'E') {
		pairing->visitor->event(pairing->visitor->context, event);
		return;
	}

	struct thread_pairs *thread = thread_of(pairing, event);

	if (thread)
		(event->phase == 'B' ? begin : end)(pairing, thread, event);
	else
		pairing->unpaired++;
}

static void on_member(void *context, struct json key, struct json value)
{
	const struct trace_visitor *visitor = ((struct pairing *)context)->visitor;

	visitor->member(visitor->context, key, value);
}

int trace_file_read_paired(int fd, const char *path, const struct trace_visitor *visitor,
			   uint64_t *unpaired)
{
	struct pairing pairing = {.visitor = visitor};
	int status =
		trace_file_read(fd, path, &(struct trace_visitor){on_member, on_event, &pairing});

	vec_for_each (thread, &pairing.open) {
		while (thread->innermost) {
			cleanup_free struct beginning *kept = thread->innermost;

			thread->innermost = kept->outer;
			pairing.unpaired++;
		}
	}
	vec_free(&pairing.open);
	names_free(&pairing.threads);
	*unpaired = pairing.unpaired;
	return status;
}
