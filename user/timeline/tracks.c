#include "timeline/tracks.h"

#include "base/clock.h"

/* A thread that waits for the GIL wakes itself this often, unless told otherwise. */
#define SWITCH_INTERVAL_NS (5 * NS_PER_MS)

/* Each of the three is open unless its beginning is 0. */
struct thread_track {
	struct stretch state, collection, compilation;
	uint32_t line; /* of the stack that came ahead of a pause */
	uint32_t next_holder;
	bool is_assumed; /* no record has borne its state out */
};

void tracks_deinit(struct tracks *tracks)
{
	vec_free(&tracks->stretches);
	vec_free(&tracks->resident);
}

void tracks_add(struct tracks *tracks, struct stretch stretch)
{
	if (tracks->stretches.count < MAX_STRETCHES)
		vec_push(&tracks->stretches, stretch);
	else
		tracks->is_cut = true;
}

static const char *const NAMES[STRETCH_COUNT] = {"running",
						 "runnable",
						 "runnable, behind profbpf",
						 "throttled by its cgroup",
						 "blocked on ",
						 "garbage collection",
						 "torch.compile",
						 "sample"};

char *stretch_name(enum stretch_kind kind, enum wait_kind wait)
{
	return xasprintf("%s%s", NAMES[kind], kind == STRETCH_BLOCKED ? wait_name(wait) : "");
}

bool stretch_read_name(struct stretch *stretch, const char *name)
{
	bool is_blocked = starts_with(name, NAMES[STRETCH_BLOCKED]);

	for (int wait = 0; is_blocked && wait < WAIT_COUNT; wait++) {
		if (strcmp(name + strlen(NAMES[STRETCH_BLOCKED]), wait_name(wait)) == 0)
			stretch->wait = (uint16_t)wait;
	}
	for (stretch->kind = 0; stretch->kind < STRETCH_COUNT; stretch->kind++) {
		if (strcmp(is_blocked ? NAMES[STRETCH_BLOCKED] : name, NAMES[stretch->kind]) == 0)
			return true;
	}
	return false;
}

static struct thread_track *thread_of(struct track_builder *builder, uint32_t tid)
{
	const struct recording *recording = builder->recording;
	uint64_t *index = map_at(&builder->thread_index, tid + UINT64_C(1));

	if (!*index) {
		bool is_loop = tid == recording->loop_tid && recording->steps.count &&
			       recording->has_states;

		vec_push(&builder->threads,
			 (struct thread_track){
				 .state = {.begin_ns = is_loop ? recording->begin.time_ns : 0,
					   .tid = tid},
				 .is_assumed = true});
		*index = builder->threads.count;
	}
	return &builder->threads.items[*index - 1];
}

static void close_at(struct track_builder *builder, struct stretch *open, uint64_t time_ns)
{
	const struct recording *recording = builder->recording;
	const struct worker_thread *worker = recording_worker(recording, open->tid);
	struct stretch stretch = *open;

	stretch.begin_ns = max_u64(open->begin_ns, recording->begin.time_ns);
	stretch.end_ns = min_u64(min_u64(time_ns, recording->end.time_ns),
				 worker ? worker->until_ns : NEVER);
	if (open->begin_ns && stretch.begin_ns < stretch.end_ns)
		tracks_add(builder->tracks, stretch);
	open->begin_ns = 0;
}

static void enter(struct track_builder *builder, struct stretch *open,
		  const struct rec_header *header, enum stretch_kind kind)
{
	uint64_t time_ns =
		max_u64(header->time_ns, open->begin_ns); /* CPUs write in their own order */

	close_at(builder, open, time_ns);
	*open = (struct stretch){.begin_ns = time_ns, .tid = header->tid, .kind = kind};
}

static enum stretch_kind waiting_kind(uint8_t flags)
{
	if (flags & STATE_THROTTLED)
		return STRETCH_THROTTLED;
	return flags & STATE_BY_PROFBPF ? STRETCH_BEHIND_PROFBPF : STRETCH_RUNNABLE;
}

void track_builder_state(struct track_builder *builder, const struct spool_state *record)
{
	const struct rec_header *header = &record->header;
	struct thread_track *thread = thread_of(builder, header->tid);
	struct stretch *state = &thread->state;

	if (thread->is_assumed &&
	    (record->change == CHANGE_WOKEN || record->change == CHANGE_ONTO_CPU))
		state->kind = record->change == CHANGE_WOKEN ? STRETCH_BLOCKED : STRETCH_RUNNABLE;
	thread->is_assumed = false;
	switch (record->change) {
	case CHANGE_ONTO_CPU:
		if (state->kind == STRETCH_RUNNABLE)
			state->kind = waiting_kind(record->flags);
		enter(builder, state, header, STRETCH_RUNNING);
		break;
	case CHANGE_PREEMPTED:
		enter(builder, state, header, waiting_kind(record->flags));
		break;
	case CHANGE_BLOCKED:
		enter(builder, state, header, STRETCH_BLOCKED);
		state->wait = record->wait;
		state->line = thread->line;
		break;
	case CHANGE_WOKEN: /* it may not have left its CPU yet */
		if (state->kind != STRETCH_BLOCKED)
			break;
		state->waker = record->waker;
		enter(builder, state, header, waiting_kind(record->flags));
		break;
	case CHANGE_COLLECTING:
		enter(builder, &thread->collection, header, STRETCH_GC);
		thread->collection.line = thread->line;
		builder->knows_collector = true;
		break;
	case CHANGE_COLLECTED:
		if (!builder->knows_collector) /* it began before the window */
			thread->collection =
				(struct stretch){.begin_ns = builder->recording->begin.time_ns,
						 .tid = header->tid,
						 .kind = STRETCH_GC};
		builder->knows_collector = true;
		close_at(builder, &thread->collection, header->time_ns);
		break;
	default:
		close_at(builder, state, header->time_ns);
	}
	thread->line = 0;
}

/* A compilation lasts from the first stack that shows it to the next that does not. */
void track_builder_stack(struct track_builder *builder, const struct spool_stack *record)
{
	const struct recording *recording = builder->recording;
	const struct rec_header *header = &record->header;
	struct thread_track *thread = thread_of(builder, header->tid);
	struct line line = lines_of(&builder->lines, record->call);

	if (!thread->state.begin_ns && recording->has_states)
		enter(builder, &thread->state, header, STRETCH_RUNNING);
	thread->is_assumed = false;
	if (!line.is_compiling) {
		close_at(builder, &thread->compilation, header->time_ns);
	} else if (!thread->compilation.begin_ns) {
		enter(builder, &thread->compilation, header, STRETCH_COMPILE);
		thread->compilation.line = line.name;
	}
	if (record->cause == STACK_PAUSE)
		thread->line = line.name;
	else if (line.name && header->time_ns >= recording->begin.time_ns &&
		 header->time_ns < recording->end.time_ns)
		tracks_add(builder->tracks,
			   (struct stretch){header->time_ns, header->time_ns, header->tid,
					    line.name, .kind = STRETCH_SAMPLE});
}

void track_builder_cut(struct track_builder *builder, uint64_t time_ns)
{
	builder->knows_collector = true;
	vec_for_each (thread, &builder->threads) {
		close_at(builder, &thread->state, time_ns);
		close_at(builder, &thread->collection, time_ns);
		close_at(builder, &thread->compilation, time_ns);
	}
}

/* Whoever lets go of the GIL wakes a waiter. A wait that timed out has the next one's holder. */
static void find_holders(struct track_builder *builder)
{
	for (size_t i = builder->tracks->stretches.count; i-- > 0;) {
		struct stretch *wait = &builder->tracks->stretches.items[i];

		if (wait->kind != STRETCH_BLOCKED || wait->wait != WAIT_GIL)
			continue;

		struct thread_track *thread = thread_of(builder, wait->tid);

		if (thread->next_holder &&
		    (!wait->waker || wait->end_ns - wait->begin_ns >= SWITCH_INTERVAL_NS))
			wait->waker = thread->next_holder;
		thread->next_holder = wait->waker;
	}
}

void track_builder_finish(struct track_builder *builder)
{
	thread_of(builder, builder->recording->loop_tid);
	track_builder_cut(builder, builder->recording->end.time_ns);
	find_holders(builder);
	lines_deinit(&builder->lines);
	vec_free(&builder->threads);
	map_free(&builder->thread_index);
}
