#include "capture/worker_finder.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "target/discovery.h"
#include "target/family.h"
#include "target/job.h"
#include "target/python_objects.h"

#define MAX_JUDGED 4096
/* A fork that has not come to that function by then is something else. */
#define STARTING_NS (2 * NS_PER_S)

/* A spawned one imports torch and the dataset first, however long that takes. */
#define LOOKS_PER_AGE 50
#define LONGEST_PAUSE_NS NS_PER_S
/* Between two readings of the Python stacks of a child whose command says nothing. */
#define STACK_PAUSE_NS (100 * NS_PER_MS)

enum judgement {
	JUDGED = 1,
	JUDGED_FORK_SERVER, /* by its stack */
};

void found_worker_close(struct found_worker *worker)
{
	pid_t pid = worker->process.pid;

	library_close(&worker->torch);
	process_close(&worker->process);
	worker->process.pid = pid;
}

void found_worker_free(struct found_worker *worker)
{
	found_worker_close(worker);
	classes_free(&worker->memory.classes);
	free(worker);
}

void worker_finder_deinit(struct worker_finder *finder)
{
	vec_for_each (candidate, &finder->candidates)
		found_worker_free(*candidate);
	vec_free(&finder->candidates);
	map_free(&finder->judged);
}

static void list_offspring(struct worker_finder *finder, uint64_t now_ns)
{
	pid_list pids = {0};
	struct map judged = {0};

	family_list_children(finder->probes->process, &pids);
	for (size_t i = 0, children = pids.count; i < min_u64(pids.count, MAX_JUDGED); i++) {
		struct found_worker child = {
			.torch.fd = -1, .unborn_ns = finder->looked_ns, .found_ns = now_ns};
		uint64_t pid = (uint64_t)pids.items[i];

		const uint64_t *known = map_find(&finder->judged, pid);

		*map_at(&judged, pid) = known ? *known : JUDGED;
		if (process_open(&child.process, (pid_t)pid))
			continue;
		if (i < children && ((known && *known == JUDGED_FORK_SERVER) ||
				     discovery_is_fork_server(&child.process)))
			family_list_children(&child.process, &pids);
		child.is_grandchild = i >= children;
		if (known)
			process_close(&child.process);
		else
			vec_push(&finder->candidates,
				 memcpy(xcalloc(1, sizeof(child)), &child, sizeof(child)));
	}
	map_free(&finder->judged);
	finder->judged = judged;
	vec_free(&pids);
}

static bool is_in_loop(const struct found_worker *child)
{
	return python_find_running(&child->memory.python, WORKER_FUNCTION).check;
}

static uint64_t slide_of(const struct library *theirs, const struct library *ours)
{
	return theirs->code.items[0].start - ours->code.items[0].start;
}

static bool is_forked_worker(const struct worker_finder *finder, struct found_worker *child)
{
	library_close(&child->torch);
	child->memory =
		(struct worker_memory){.python = finder->details->stacks.python, .is_fork = true};
	child->memory.python.process = &child->process;
	return !process_open_library(&child->process, LIBTORCH, &child->torch) &&
	       !slide_of(&child->torch, &finder->probes->libraries[LIBRARY_TORCH]) &&
	       is_in_loop(child);
}

/* The trainer's sites hold only for the very files that it has. They may have been replaced since.
 */
static bool is_same_file(const struct library *ours, const struct library *theirs)
{
	struct stat a, b;

	return !fstat(ours->fd, &a) && !fstat(theirs->fd, &b) && a.st_dev == b.st_dev &&
	       a.st_ino == b.st_ino;
}

/* The programs read its frames with the trainer's offsets. */
static bool has_same_layout(const struct python *ours, const struct python *theirs)
{
	const size_t from = offsetof(struct python_layout, thread_next),
		     to = offsetof(struct python_layout, code_first_line) + sizeof(uint16_t);

	return memcmp((const char *)&ours->layout + from, (const char *)&theirs->layout + from,
		      to - from) == 0;
}

static int relocate(const struct probes *probes, const struct found_worker *child,
		    const struct library *c10)
{
	struct relocation relocation = {
		.torch_slide = slide_of(&child->torch, &probes->libraries[LIBRARY_TORCH]),
		.undefined_tensor = sites_landmark(&probes->found[QUERY_ALLOCATOR], c10,
						   LANDMARK_UNDEFINED_TENSOR),
		.thread_list = child->memory.python.layout.thread_list,
	};

	return programs_relocate(probes->programs, &child->process, &relocation);
}

static bool is_spawned_worker(const struct probes *probes, struct found_worker *child)
{
	const struct library *our_c10 = &probes->libraries[LIBRARY_C10];
	cleanup(library_close) struct library c10 = {.fd = -1};
	cleanup(mappings_free) struct mappings mappings;

	child->memory = (struct worker_memory){.classes.process = &child->process};
	if (mappings_read(&child->process, &mappings) ||
	    !is_same_file(&probes->libraries[LIBRARY_TORCH], &child->torch))
		return false;
	if (our_c10->fd >= 0 &&
	    (process_open_library_among(&child->process, &mappings, LIBC10, 0, &c10) ||
	     !is_same_file(our_c10, &c10)))
		return false;
	return !python_find(&child->memory.python, &child->process, &mappings) &&
	       has_same_layout(&probes->python, &child->memory.python) && is_in_loop(child) &&
	       !relocate(probes, child, &c10);
}

/* setproctitle writes over the command, but the stack still shows what multiprocessing started. */
static void judge_by_stack(struct worker_finder *finder, struct found_worker *child,
			   uint64_t now_ns)
{
	cleanup(mappings_free) struct mappings mappings = {0};
	struct python python;

	if (now_ns < child->next_stack_ns)
		return;
	child->next_stack_ns = now_ns + STACK_PAUSE_NS;
	if (child->process.memory < 0)
		child->process.memory = process_open_memory(&child->process);
	if (mappings_read(&child->process, &mappings) ||
	    python_find(&python, &child->process, &mappings))
		return;
	child->is_stranger = python_is_in_function(&python, "_main", "/multiprocessing/spawn.py");
	if (child->is_stranger || child->is_grandchild ||
	    !python_is_in_function(&python, "main", "/multiprocessing/forkserver.py"))
		return;
	*map_at(&finder->judged, (uint64_t)child->process.pid) = JUDGED_FORK_SERVER;
	finder->offspring--; /* so that they are listed again */
	child->next_stack_ns = NEVER;
}

enum verdict {
	NOT_YET,
	A_WORKER,
	NO_WORKER
};

static enum verdict examine(struct worker_finder *finder, struct found_worker *child,
			    uint64_t now_ns)
{
	uint64_t age_ns = now_ns - child->found_ns;

	if (process_has_ended(&child->process))
		return NO_WORKER;

	/* A new program has new memory. One whose parent was spawned has that command, even if
	 * forked. */
	fd_close(&child->process.memory);
	if (is_forked_worker(finder, child))
		return A_WORKER;
	child->is_stranger |= child->is_grandchild || (discovery_is_spawned(&child->process) &&
						       !discovery_is_fork_server(&child->process));
	if (!child->is_stranger &&
	    !(child->torch.fd >= 0 &&
	      !slide_of(&child->torch, &finder->probes->libraries[LIBRARY_TORCH])))
		judge_by_stack(finder, child, now_ns);
	if (!child->is_stranger)
		return age_ns < STARTING_NS ? NOT_YET : NO_WORKER;
	if (child->torch.fd >= 0 && is_spawned_worker(finder->probes, child))
		return A_WORKER;
	child->next_look_ns = now_ns + min_u64(age_ns / LOOKS_PER_AGE, LONGEST_PAUSE_NS);
	return NOT_YET;
}

struct found_worker *worker_finder_next(struct worker_finder *finder, uint64_t now_ns)
{
	uint32_t offspring = programs_counters(finder->probes->programs).offspring;

	if (!finder->looked_ns || offspring != finder->offspring)
		list_offspring(finder, now_ns);
	finder->looked_ns = now_ns;
	finder->offspring = offspring;
	for (size_t i = finder->candidates.count; i-- > 0;) {
		struct found_worker *child = finder->candidates.items[i];
		enum verdict verdict = NOT_YET;

		if (child->next_look_ns < now_ns) {
			child->next_look_ns = now_ns;
			verdict = examine(finder, child, now_ns);
		}
		if (verdict == NOT_YET)
			continue;
		if (child->is_stranger)
			finder->stranger_ns = now_ns;
		vec_remove(&finder->candidates, i);
		if (verdict == A_WORKER)
			return child;
		found_worker_free(child);
	}
	return NULL;
}

/* A whole window may pass between two looks, so what was open at the last one still is. */
void worker_finder_describe(const struct worker_finder *finder, struct recording *recording)
{
	uint64_t begin_ns = recording->begin.time_ns, end_ns = recording->end.time_ns;
	bool had_stranger = finder->stranger_ns >= begin_ns;
	bool had_newcomer =
		finder->looked_ns && finder->looked_ns < end_ns &&
		programs_counters(finder->probes->programs).offspring != finder->offspring;

	vec_for_each (child, &finder->candidates) {
		if ((*child)->unborn_ns >= end_ns)
			continue;
		if ((*child)->is_stranger)
			had_stranger = true;
		else if ((*child)->found_ns >= begin_ns)
			had_newcomer = true;
	}
	messages_add_if(&recording->not_measured, had_stranger,
			"children that multiprocessing spawned, while they were still starting, or "
			"if they are no DataLoader workers or have other libraries; give one to "
			"--pid with --duration");
	messages_add_if(&recording->not_measured, had_newcomer,
			"any DataLoader workers among children that began too late to be examined");
}
