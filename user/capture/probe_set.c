/*
 * The kernel takes the trainer's mmap lock for each site that it changes, and a probe hit must wait
 * for that lock. With the operators in use probed, a step would crawl until the last of thousands
 * of sites was done. So the sites that have ever run, a few hundred, go in last and come out first.
 */
#include "capture/probe_set.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "base/affinity.h"
#include "base/child.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "capture/tracefs.h"
#include "capture/uprobe_multi.h"
#include "target/cgroups.h"
#include "target/guards.h"

#if defined(__x86_64__)
static const uint8_t BREAKPOINT[] = {0xcc};
#elif defined(__aarch64__)
static const uint8_t BREAKPOINT[] = {0xa0, 0x00, 0x20, 0xd4};
#endif

#define SITES_READ_BACK 16
#define LONGEST_LINGER_NS (2 * NS_PER_S)
#define LINGER_POLL_US 2000
#define ERROR_NOT_IN_MEMORY (-ESTALE)
#define ERROR_NO_ROOM (-EDQUOT)

enum change {
	CHANGE_NONE,
	CHANGE_PLACE,
	CHANGE_SWEEP,
	CHANGE_REMOVE,
};

static const char *const CHANGE_WORDS[][2] = {
	[CHANGE_PLACE] = {"placing", "placed"},
	[CHANGE_SWEEP] = {"sweeping", "swept from children"},
	[CHANGE_REMOVE] = {"removing", "removed"},
};

struct probe_set {
	struct probe_set_options options;
	struct site *sites;
	struct probe_state state;
	bool wanted, placed, sweep_wanted, is_outdated, failed;
	bool *was_idle;	   /* of each site, at the latest placing */
	uint64_t *offsets; /* that are probed, the idle ones first */
	size_t offset_count, idle_count, woken_count;
	bool has_room, is_asked_to_linger;
	atomic_bool may_linger;

	/* The thread's own while `change` is set. */
	enum change change;
	pthread_t thread;
	cpu_set_t cpus;
	sem_t started, may_end;
	atomic_bool done;

	int idle_link, busy_link;
	struct tracefs_event *event;
	int error;
	uint64_t began_ns, ended_ns, lingered_ns;
};

static const struct probe_state UNTOUCHED = {.complete_since_ns = NEVER, .first_placed_ns = NEVER};

static int open_link(const struct probe_set *set, pid_t pid, size_t from, size_t to, int *link)
{
	const struct probe_set_options *options = &set->options;

	if (from == to)
		return 0;
	*link = uprobe_multi_attach(options->program, options->library->fd, pid,
				    set->offsets + from, to - from);
	return *link < 0 ? *link : 0;
}

/*
 * Probes go with a link's last descriptor, and a new child has a copy. The first wait spares it
 * the work. The second is for one that was forked in between.
 */
static void close_link(int *link)
{
	if (*link < 0)
		return;
	child_await_closing();
	fd_close(link);
	child_await_closing();
}

static void remove_probes(struct probe_set *set)
{
	close_link(&set->busy_link);
	close_link(&set->idle_link);
	tracefs_detach(&set->event);
}

static void remove_at_leisure(struct probe_set *set)
{
	close_link(&set->busy_link);

	uint64_t since_ns = clock_now_ns();

	for (set->lingered_ns = 0; set->may_linger && set->idle_link >= 0 && !set->woken_count &&
				   set->lingered_ns < LONGEST_LINGER_NS;
	     set->lingered_ns = clock_now_ns() - since_ns)
		usleep(LINGER_POLL_US);
	remove_probes(set);
}

static bool has_breakpoint(const struct probe_set *set, size_t index)
{
	uint8_t found[sizeof(BREAKPOINT)];

	return !process_read(set->options.process,
			     library_address_of(set->options.library, set->offsets[index]), found,
			     sizeof(found)) &&
	       memcmp(found, BREAKPOINT, sizeof(found)) == 0;
}

/* After an overlayfs copy-up, for one, attaching succeeds and changes another file's pages. */
static bool reads_back(const struct probe_set *set)
{
	for (size_t i = 0; i < set->offset_count; i += set->offset_count / SITES_READ_BACK + 1) {
		if (!has_breakpoint(set, i))
			return false;
	}
	return true;
}

/* Each page with a breakpoint becomes the trainer's own copy, and is charged to its cgroup. */
static uint64_t bytes_copied(const struct probe_set *set)
{
	cleanup(map_free) struct map pages = {0};
	uint64_t page = (uint64_t)getpagesize(), bytes = 0;

	for (size_t i = 0; i < set->offset_count; i++)
		bytes += (*map_at(&pages, set->offsets[i] / page + 1))++ ? 0 : page;
	return bytes;
}

static int place_probes(struct probe_set *set)
{
	const struct probe_set_options *options = &set->options;
	pid_t pid = options->process->pid;
	int error = 0;

	if (!set->has_room)
		return ERROR_NO_ROOM;
	if (options->method == UPROBES_MULTI) {
		error = open_link(set, pid, 0, set->idle_count, &set->idle_link);
		if (!error)
			error = open_link(set, pid, set->idle_count, set->offset_count,
					  &set->busy_link);
	} else if (set->offset_count) {
		error = tracefs_attach(options->program, options->library->fd, pid, set->offsets,
				       set->offset_count, &set->event);
	}
	if (!error && !reads_back(set))
		error = ERROR_NOT_IN_MEMORY;
	if (error)
		remove_probes(set);
	return error;
}

/*
 * Closing a link makes the kernel clear each site wherever no remaining link wants it. This one is
 * for our own pid: a second link for the trainer's would report each of its hits twice.
 */
static void sweep_children(const struct probe_set *set)
{
	int link = -1;

	open_link(set, getpid(), 0, set->offset_count, &link);
	close_link(&link);
}

bool probe_set_list_woken(const struct probe_set *set, struct sites *ret)
{
	const struct probe_set_options *options = &set->options;
	cleanup_free bool *is_idle = xcalloc(options->count, sizeof(*is_idle));

	if (!memchr(set->was_idle, true, options->count))
		return true;
	if (!guards_find_idle(options->process, options->library, set->sites, options->count,
			      is_idle))
		return false;
	for (size_t i = 0; i < options->count; i++) {
		if (set->was_idle[i] && !is_idle[i])
			vec_push(&ret->list, set->sites[i]);
	}
	return true;
}

/* There are many under `record`, which probes before the first step. */
static size_t count_woken(const struct probe_set *set)
{
	cleanup(sites_free) struct sites woken = {0};

	probe_set_list_woken(set, &woken);
	return woken.list.count;
}

static void append_offsets(struct probe_set *set, bool of_idle)
{
	for (size_t i = 0; i < set->options.count; i++) {
		if (set->was_idle[i] == of_idle)
			set->offsets[set->offset_count++] = set->sites[i].offset;
	}
}

static void choose_offsets(struct probe_set *set)
{
	const struct probe_set_options *options = &set->options;

	guards_find_idle(options->process, options->library, set->sites, options->count,
			 set->was_idle);
	set->offset_count = 0;
	if (!options->skips_idle)
		append_offsets(set, true);
	set->idle_count = set->offset_count;
	append_offsets(set, false);
}

/* Not in the thread: a fork while that allocates would leave ASan's lock held in the child. */
static void prepare_change(struct probe_set *set)
{
	set->woken_count = set->change == CHANGE_REMOVE && set->idle_count ? count_woken(set) : 0;
	if (set->change != CHANGE_PLACE)
		return;
	choose_offsets(set);
	set->has_room = cgroups_memory_room(set->options.process) >=
			bytes_copied(set) + CGROUPS_SPARE_BYTES;
}

static void *run_change(void *context)
{
	struct probe_set *set = context;

	affinity_restore(&set->cpus);
	sem_post(&set->started);
	if (set->change == CHANGE_PLACE)
		set->error = place_probes(set);
	else if (set->change == CHANGE_SWEEP)
		sweep_children(set);
	else
		remove_at_leisure(set);
	set->ended_ns = clock_now_ns();
	set->done = true;
	eventfd_write(set->options.wake, 1);
	sem_wait(&set->may_end);
	return NULL;
}

/* As at its start, a thread takes ASan's locks at its end, and the caller must not fork then. */
static void end_thread(struct probe_set *set)
{
	sem_post(&set->may_end);
	pthread_join(set->thread, NULL);
}

struct probe_set *probe_set_create(const struct probe_set_options *options)
{
	struct probe_set *set = xcalloc(1, sizeof(*set));

	set->options = *options;
	set->was_idle = xcalloc(options->count, sizeof(*set->was_idle));
	set->offsets = xcalloc(options->count, sizeof(*set->offsets));
	set->options.sites = set->sites = xcalloc(options->count, sizeof(*set->sites));
	memcpy(set->sites, options->sites, options->count * sizeof(*set->sites));
	set->state = UNTOUCHED;
	set->idle_link = set->busy_link = -1;
	sem_init(&set->started, 0, 0);
	sem_init(&set->may_end, 0, 0);
	return set;
}

struct probe_set *probe_set_copy(const struct probe_set *set, const struct process *child,
				 const struct library *library, const char *name)
{
	struct probe_set_options options = set->options;

	options.name = name;
	options.process = child;
	options.library = library;
	options.skips_idle = false; /* a new worker has run none of its own yet */
	return probe_set_create(&options);
}

void probe_set_destroy(struct probe_set **set)
{
	if (!*set)
		return;
	(*set)->may_linger = false;
	if ((*set)->change != CHANGE_NONE)
		end_thread(*set);
	remove_probes(*set);
	sem_destroy(&(*set)->started);
	sem_destroy(&(*set)->may_end);
	free((*set)->was_idle);
	free((*set)->offsets);
	free((*set)->sites);
	free(*set);
	*set = NULL;
}

void probe_set_want(struct probe_set *set, bool placed)
{
	if (set)
		set->wanted = placed && !set->failed;
}

void probe_set_linger(struct probe_set *set, bool may)
{
	if (set)
		set->is_asked_to_linger = may;
}

bool probe_set_is_changing(const struct probe_set *set)
{
	return set && set->change != CHANGE_NONE;
}

bool probe_set_is_lifted(const struct probe_set *set)
{
	return probe_set_is_gone(set) || set->state.last_removed_ns != NEVER;
}

bool probe_set_has_failed(const struct probe_set *set)
{
	return set && set->failed;
}

bool probe_set_is_gone(const struct probe_set *set)
{
	return !set || (!set->placed && set->change == CHANGE_NONE);
}

const struct probe_state *probe_set_state(const struct probe_set *set)
{
	return set ? &set->state : &UNTOUCHED;
}

void probe_set_renew(struct probe_set *set)
{
	set->is_outdated = set->placed && set->change != CHANGE_REMOVE;
	if (set->is_outdated)
		set->state.complete_since_ns = NEVER;
}

void probe_set_sweep(struct probe_set *set)
{
	/* Under tracefs a child drops each breakpoint by itself, at its first hit. */
	if (!probe_set_is_gone(set) && set->options.method == UPROBES_MULTI)
		set->sweep_wanted = true;
}

static int report_failure(const struct probe_set *set)
{
	const struct process *process = set->options.process;
	uint8_t byte;

	/* The process has exited or called exec. */
	if (process_read(process, library_address_of(set->options.library, set->sites->offset),
			 &byte, 1))
		return -ESRCH;
	if (set->options.is_optional)
		return 0;
	if (set->error == ERROR_NO_ROOM)
		return log_error(set->error,
				 "pid %d is within %" PRIu64 " MB of its cgroup's memory limit, so "
				 "the %s probes could get it killed; raise the limit",
				 process->pid,
				 ((bytes_copied(set) + CGROUPS_SPARE_BYTES) >> 20) + 1,
				 set->options.name);
	if (set->error == ERROR_NOT_IN_MEMORY)
		return log_error(
			set->error,
			"probes on %s did not reach pid %d, as happens when a container writes "
			"to the file after loading it; restart the trainer to profile it",
			set->options.library->path, process->pid);
	return log_error(set->error,
			 "cannot place probes on %s in pid %d: %s; try 'profbpf doctor'",
			 set->options.library->path, process->pid, strerror(-set->error));
}

static int finish_change(struct probe_set *set)
{
	enum change change = set->change;
	uint64_t now_ns = clock_now_ns();

	end_thread(set);
	set->change = CHANGE_NONE;
	log_debug("pid %d: %s probes %s in %.1f ms", set->options.process->pid, set->options.name,
		  set->error ? "failed" : CHANGE_WORDS[change][1],
		  (double)(set->ended_ns - set->began_ns) / (double)NS_PER_MS);
	if (change == CHANGE_PLACE && set->idle_count)
		log_debug("pid %d: %zu of those %zu have run before", set->options.process->pid,
			  set->offset_count - set->idle_count, set->offset_count);
	if (set->woken_count)
		log_debug("pid %d: %zu idle ones had run since, so steps were probed until all had "
			  "gone",
			  set->options.process->pid, set->woken_count);
	if (set->lingered_ns)
		log_debug("pid %d: the idle ones lingered for %" PRIu64 " ms",
			  set->options.process->pid, set->lingered_ns / NS_PER_MS);
	if (change == CHANGE_SWEEP)
		return 0;
	set->placed = change == CHANGE_PLACE && !set->error;
	if (set->placed) {
		/* Not `ended_ns`: the caller has been ignoring hits up to this moment. */
		set->state.complete_since_ns = now_ns;
		set->state.placing_took_ns = set->ended_ns - set->began_ns;
		return 0;
	}
	set->state.is_removing = false;
	set->state.last_removed_ns = min_u64(set->state.last_removed_ns, set->ended_ns);
	set->state.removing_took_ns = set->ended_ns - set->began_ns - set->lingered_ns;
	if (!set->error)
		return 0;
	set->failed = true;
	set->wanted = false;
	return report_failure(set);
}

static int start_change(struct probe_set *set, enum change change)
{
	log_debug("pid %d: %s probes: %s", set->options.process->pid, set->options.name,
		  CHANGE_WORDS[change][0]);
	set->change = change;
	set->done = false;
	set->lingered_ns = 0;
	set->sweep_wanted = set->is_outdated = false;
	set->began_ns = clock_now_ns();
	prepare_change(set);
	set->cpus = affinity_pin();

	int error = pthread_create(&set->thread, NULL, run_change, set);

	affinity_restore(&set->cpus);
	if (error) {
		set->change = CHANGE_NONE;
		set->failed = true;
		set->wanted = set->placed = false;
		set->state.complete_since_ns = NEVER;
		remove_probes(set);
		return log_error(-error, "cannot start a thread: %s", strerror(error));
	}
	/* The caller may fork next, and ASan's child hangs on a lock that a starting thread holds.
	 */
	sem_wait(&set->started);
	if (change == CHANGE_REMOVE)
		set->state.complete_since_ns = NEVER;
	set->state.is_removing = change == CHANGE_REMOVE;
	set->state.first_placed_ns = min_u64(set->state.first_placed_ns, set->began_ns);
	set->state.last_removed_ns = NEVER;
	return 0;
}

/* A link's breakpoints go in order. Closing it then waits a tenth of a second for grace periods. */
static void notice_lifting(struct probe_set *set)
{
	if (set->change == CHANGE_REMOVE && set->options.method == UPROBES_MULTI &&
	    set->state.last_removed_ns == NEVER && set->offset_count &&
	    !has_breakpoint(set, set->offset_count - 1) &&
	    !(set->woken_count && has_breakpoint(set, set->idle_count - 1)))
		set->state.last_removed_ns = clock_now_ns();
}

int probe_set_poll(struct probe_set *set)
{
	if (!set)
		return 0;
	set->may_linger = set->is_asked_to_linger && !set->wanted && !set->sweep_wanted;
	if (set->change != CHANGE_NONE && !set->done) {
		notice_lifting(set);
		return 0;
	}

	int error = set->change == CHANGE_NONE ? 0 : finish_change(set);

	if (error)
		return error;
	if (set->wanted != set->placed || set->is_outdated)
		return start_change(set, set->placed ? CHANGE_REMOVE : CHANGE_PLACE);
	return set->placed && set->sweep_wanted ? start_change(set, CHANGE_SWEEP) : 0;
}
