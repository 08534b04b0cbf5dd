#include "capture/probe_set.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#include "base/affinity.h"
#include "base/clock.h"
#include "base/log.h"
#include "capture/probe_links.h"

#define LONGEST_LINGER_NS (2 * NS_PER_S)
#define LINGER_POLL_US 2000
/* For a file system to give the pages that are to be probed; and once they are no longer wanted. */
#define FETCHING_NS (30 * NS_PER_S)
#define UNWANTED_FETCHING_NS (250 * NS_PER_MS)

enum change {
	CHANGE_NONE,
	CHANGE_PLACE, /* one slice */
	CHANGE_SWEEP,
	CHANGE_REMOVE,
};

static const char *const CHANGE_WORDS[][2] = {
	[CHANGE_PLACE] = {"placing", "placed"},
	[CHANGE_SWEEP] = {"sweeping", "swept from children"},
	[CHANGE_REMOVE] = {"removing", "removed"},
};

enum thread_stage {
	THREAD_FETCHING,
	THREAD_WORKING,
	THREAD_DONE,
	THREAD_ABANDONED, /* while it was fetching; the set is never freed then */
};

enum extent {
	EXTENT_NONE,
	EXTENT_PART, /* placing has begun, or what is placed must go */
	EXTENT_ALL,
};

struct probe_set {
	struct probe_set_options options;
	struct probe_plan plan;
	struct probe_state state;
	enum extent extent;
	bool wanted, sweep_wanted, is_outdated, failed;
	int omission; /* why the latest placing of operators placed none, or 0 */
	bool counts_as_wanting, counts_as_waiting;
	uint64_t asked_ns; /* when the latest placing became due */
	size_t woken_count, idle_links;
	bool is_asked_to_linger;
	atomic_bool may_linger;

	/* The thread's own while `change` is set. */
	enum change change;
	pthread_t thread;
	cpu_set_t cpus;
	sem_t started, may_end;
	_Atomic enum thread_stage stage;
	struct probe_links links;
	struct probe_slice slice;
	pid_t pid;
	VEC(struct iovec) pages; /* to be fetched */
	int error;
	uint64_t began_ns, ended_ns, lingered_ns;
};

static const struct probe_state UNTOUCHED = {.complete_since_ns = NEVER, .first_placed_ns = NEVER};

struct probe_set *probe_set_create(const struct probe_set_options *options)
{
	struct probe_set *set = xcalloc(1, sizeof(*set));

	set->options = *options;
	probe_plan_init(&set->plan, &options->plan);
	set->options.plan = set->plan.options;
	set->links = (struct probe_links){options->plan.process, options->plan.library,
					  options->method, options->program, .count = 0};
	set->pid = options->plan.process->pid;
	set->state = UNTOUCHED;
	set->slice.claim = -1;
	sem_init(&set->started, 0, 0);
	sem_init(&set->may_end, 0, 0);
	return set;
}

struct probe_set *probe_set_copy(const struct probe_set *set, const struct process *worker,
				 const struct library *library, size_t peers, bool *run_by_peers)
{
	struct probe_set_options options = set->options;

	options.name = "worker";
	options.plan.process = worker;
	options.plan.library = library;
	options.plan.user = BUDGET_WORKER;
	options.plan.peers = peers;
	options.plan.run_by_peers = run_by_peers;
	options.plan.skips_idle = false; /* a new worker has run none of its own yet */
	return probe_set_create(&options);
}

/*
 * The kernel holds up every fork on the machine while it places a probe, even while it waits for
 * the page. So the pages are fetched beforehand, by a call that holds no lock while it waits.
 * Returns false if that took so long that the set was given up.
 */
static bool fetch_pages(struct probe_set *set)
{
	enum thread_stage expected = THREAD_FETCHING;
	char bytes[IOV_MAX];

	for (size_t at = 0; at < set->pages.count; at += IOV_MAX) {
		size_t count = min_u64(set->pages.count - at, IOV_MAX);

		process_vm_readv(set->pid, &(struct iovec){bytes, count}, 1, set->pages.items + at,
				 count, 0);
	}
	return atomic_compare_exchange_strong(&set->stage, &expected, THREAD_WORKING);
}

static void place_slice(struct probe_set *set)
{

	set->error = probe_links_add(&set->links, set->plan.offsets + set->plan.placed,
				     set->slice.count);
	if (set->error)
		probe_links_remove(&set->links, 0);
}

static void remove_at_leisure(struct probe_set *set)
{
	probe_links_remove(&set->links, set->idle_links);

	uint64_t since_ns = clock_now_ns();

	for (set->lingered_ns = 0; set->may_linger && set->links.count && !set->woken_count &&
				   set->lingered_ns < LONGEST_LINGER_NS;
	     set->lingered_ns = clock_now_ns() - since_ns)
		usleep(LINGER_POLL_US);
	probe_links_remove(&set->links, 0);
}

static void *run_change(void *context)
{
	struct probe_set *set = context;
	enum change change = set->change;

	affinity_restore(&set->cpus);
	sem_post(&set->started);
	if (change == CHANGE_PLACE && !fetch_pages(set))
		return NULL;
	if (change == CHANGE_PLACE)
		place_slice(set);
	else if (change == CHANGE_SWEEP)
		probe_links_sweep(&set->links, set->plan.sorted, set->plan.count);
	else
		remove_at_leisure(set);
	set->ended_ns = clock_now_ns();
	set->stage = THREAD_DONE;
	eventfd_write(set->options.wake, 1);
	sem_wait(&set->may_end);
	return NULL;
}

/* As at its start, a thread takes ASan's locks at its end, and the caller must not fork then. */
static void end_thread(struct probe_set *set)
{
	sem_post(&set->may_end);
	pthread_join(set->thread, NULL);
	set->change = CHANGE_NONE;
	fd_close(&set->slice.claim);
}

/* Returns whether the thread was still fetching pages, and has been left to itself. */
static bool abandon_thread(struct probe_set *set)
{
	enum thread_stage expected = THREAD_FETCHING;

	if (!atomic_compare_exchange_strong(&set->stage, &expected, THREAD_ABANDONED))
		return false;
	pthread_detach(set->thread);
	set->change = CHANGE_NONE;
	fd_close(&set->slice.claim);
	return true;
}

/* Keeps the job's counts current, and gives up the turn unless more slices are to come. */
static void tell_budget(struct probe_set *set)
{
	struct placing_budget *budget = set->options.plan.budget;
	bool is_wanting = set->wanted && set->options.plan.user == BUDGET_RANK;
	bool is_waiting = is_wanting && set->extent != EXTENT_ALL;

	if (!budget)
		return;
	budget->wanting_ranks += (size_t)(is_wanting - set->counts_as_wanting);
	budget->waiting_ranks += (size_t)(is_waiting - set->counts_as_waiting);
	set->counts_as_wanting = is_wanting;
	set->counts_as_waiting = is_waiting;
	if (budget->placer == set && set->change != CHANGE_PLACE) {
		budget->placer = NULL;
		eventfd_write(set->options.wake, 1);
	}
}

void probe_set_destroy(struct probe_set **set)
{
	struct probe_set *ending = *set;

	if (!ending)
		return;
	*set = NULL;
	ending->may_linger = ending->wanted = false;
	if (ending->change != CHANGE_NONE)
		end_thread(ending);
	probe_links_remove(&ending->links, 0);
	tell_budget(ending);
	probe_plan_deinit(&ending->plan);
	if (ending->stage == THREAD_ABANDONED)
		return;
	sem_destroy(&ending->started);
	sem_destroy(&ending->may_end);
	vec_free(&ending->pages);
	free(ending);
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
	return set && (set->change != CHANGE_NONE || set->extent == EXTENT_PART);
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
	return !set || (set->extent == EXTENT_NONE && set->change == CHANGE_NONE);
}

const struct probe_state *probe_set_state(const struct probe_set *set)
{
	return set ? &set->state : &UNTOUCHED;
}

const struct probe_plan *probe_set_plan(const struct probe_set *set)
{
	static const struct probe_plan EMPTY;

	return set ? &set->plan : &EMPTY;
}

int probe_set_omission(const struct probe_set *set)
{
	return set ? set->omission : 0;
}

void probe_set_renew(struct probe_set *set)
{
	set->is_outdated = set->extent != EXTENT_NONE && set->change != CHANGE_REMOVE;
	if (set->is_outdated)
		set->state.complete_since_ns = NEVER;
}

void probe_set_sweep(struct probe_set *set)
{
	/* Under tracefs a child drops each breakpoint by itself, at its first hit. */
	if (!probe_set_is_gone(set) && set->options.method == UPROBES_MULTI && !set->omission)
		set->sweep_wanted = true;
}

/* A failure is final. Returns it, once it has been reported. */
static int fail(struct probe_set *set, int error)
{
	const struct probe_plan_options *options = &set->options.plan;
	const char *path = options->library->path;
	uint8_t byte;

	set->failed = true;
	set->wanted = false;
	if (error == -ETIMEDOUT && !set->options.is_optional)
		return log_error(error, "pid %d: the file system that holds %s does not answer",
				 set->pid, path);
	/* The process has exited or called exec. */
	if (error != -ETIMEDOUT &&
	    process_read(options->process,
			 library_address_of(options->library, options->sites->offset), &byte, 1))
		return -ESRCH;
	if (set->options.is_optional)
		return 0;
	if (error == -EDQUOT)
		return log_error(error,
				 "pid %d has only %" PRIu64
				 " MB left below its cgroup's memory limit, so probes could get it "
				 "killed; raise the limit",
				 set->pid, memory_guard_room(options->guard, PAYER_TRAINER) / MB);
	if (error == ERROR_NOT_IN_MEMORY)
		return log_error(
			error,
			"probes on %s did not reach pid %d, as happens when a container writes "
			"to the file after loading it; restart the trainer to profile it",
			path, set->pid);
	return log_error(error, "cannot place probes on %s in pid %d: %s; try 'profbpf doctor'",
			 path, set->pid, strerror(-error));
}

static void tell_done(const struct probe_set *set, const char *what, uint64_t took_ns)
{
	log_debug("pid %d: %s probes %s in %.1f ms", set->pid, set->options.name, what,
		  (double)took_ns / (double)NS_PER_MS);
}

static void complete(struct probe_set *set)
{
	const struct probe_plan *plan = &set->plan;
	uint64_t now_ns = clock_now_ns();

	set->extent = EXTENT_ALL;
	/* Not when the thread ended: the caller has been ignoring hits up to this moment. */
	set->state.complete_since_ns = set->is_outdated ? NEVER : now_ns;
	set->state.placing_took_ns = now_ns - set->asked_ns + 1;
	set->asked_ns = 0;
	tell_done(set, set->omission ? "left out" : "placed", set->state.placing_took_ns);
	if (plan->idle_count)
		log_debug("pid %d: %zu of those %zu have run before", set->pid,
			  plan->count - plan->idle_count, plan->count);
}

static void finish_slice(struct probe_set *set)
{
	struct placing_budget *budget = set->options.plan.budget;
	bool was_idle = set->plan.placed < set->plan.idle_count;
	uint64_t cpu_ns = set->links.list[set->links.count - 1].cpu_ns;

	set->plan.placed += set->slice.count;
	set->idle_links += was_idle;
	if (budget) {
		budget->spent_ns += cpu_ns;
		/* A few sites say little, and the used ones are mostly on a page each. */
		if (was_idle ? set->slice.count >= set->plan.count / 16 : !budget->site_ns)
			budget->site_ns = max_u64(1, cpu_ns / set->slice.count);
	}
	if (set->plan.placed == set->plan.count)
		complete(set);
}

static void finish_removal(struct probe_set *set)
{
	if (set->woken_count)
		log_debug("pid %d: %zu idle ones had run since, so steps were probed until all had "
			  "gone",
			  set->pid, set->woken_count);
	if (set->lingered_ns)
		log_debug("pid %d: the idle ones lingered for %" PRIu64 " ms", set->pid,
			  set->lingered_ns / NS_PER_MS);
	set->extent = EXTENT_NONE;
	set->state.is_removing = false;
	set->state.last_removed_ns = min_u64(set->state.last_removed_ns, set->ended_ns);
	set->state.removing_took_ns = set->ended_ns - set->began_ns - set->lingered_ns;
}

static int finish_change(struct probe_set *set)
{
	enum change change = set->change;

	end_thread(set);
	if (change == CHANGE_PLACE && !set->error) {
		finish_slice(set);
		return 0;
	}
	tell_done(set, change == CHANGE_PLACE ? "failed" : CHANGE_WORDS[change][1],
		  set->ended_ns - set->began_ns);
	if (change != CHANGE_SWEEP)
		finish_removal(set);
	return change == CHANGE_PLACE ? fail(set, set->error) : 0;
}

/* The thread allocates nothing: a fork meanwhile would leave ASan's lock held in the child. */
static int start_thread(struct probe_set *set, enum change change)
{
	set->change = change;
	set->stage = change == CHANGE_PLACE ? THREAD_FETCHING : THREAD_WORKING;
	set->lingered_ns = 0;
	set->began_ns = clock_now_ns();
	set->cpus = affinity_pin();

	int error = pthread_create(&set->thread, NULL, run_change, set);

	affinity_restore(&set->cpus);
	if (error) {
		set->change = CHANGE_NONE;
		set->failed = true;
		set->wanted = false;
		set->extent = EXTENT_NONE;
		set->state.complete_since_ns = NEVER;
		fd_close(&set->slice.claim);
		probe_links_remove(&set->links, 0);
		return log_error(-error, "cannot start a thread: %s", strerror(error));
	}
	/* The caller may fork next, and ASan's child hangs on a lock that a starting thread holds.
	 */
	sem_wait(&set->started);
	return 0;
}

static void tell_beginning(const struct probe_set *set, enum change change)
{
	log_debug("pid %d: %s probes: %s", set->pid, set->options.name, CHANGE_WORDS[change][0]);
}

static int start_removal(struct probe_set *set)
{
	cleanup(sites_free) struct sites woken = {0};

	/* There are many under `record`, which probes before the first step. */
	if (set->idle_links)
		probe_plan_list_woken(&set->plan, &woken);
	set->woken_count = woken.list.count;
	tell_beginning(set, CHANGE_REMOVE);
	set->sweep_wanted = set->is_outdated = false;
	set->extent = EXTENT_PART;
	set->state.complete_since_ns = NEVER;
	set->state.is_removing = true;
	return start_thread(set, CHANGE_REMOVE);
}

static void begin_placing(struct probe_set *set)
{
	tell_beginning(set, CHANGE_PLACE);
	probe_plan_make(&set->plan);
	set->extent = EXTENT_PART;
	set->omission = 0;
	set->idle_links = set->woken_count = 0;
	set->sweep_wanted = set->is_outdated = false;
	set->state.first_placed_ns = min_u64(set->state.first_placed_ns, clock_now_ns());
	set->state.last_removed_ns = NEVER;
}

/* The first slice fetches for all, so that nothing is placed yet if the file system is hung. */
static void list_pages(struct probe_set *set)
{
	const uint64_t *offsets = set->plan.sorted;
	uint64_t page = (uint64_t)getpagesize();

	set->pages.count = 0;
	for (size_t i = 0; !set->plan.placed && i < set->plan.count; i++) {
		uint64_t address = library_address_of(set->links.library, offsets[i]);

		if (!i || offsets[i] / page != offsets[i - 1] / page)
			vec_push(&set->pages, (struct iovec){(void *)(uintptr_t)address, 1});
	}
}

/* Operators that cannot be afforded are left out, and the window goes on without them. */
static int place_next_slice(struct probe_set *set)
{
	struct placing_budget *budget = set->options.plan.budget;
	int error;

	set->asked_ns = set->asked_ns ? set->asked_ns : clock_now_ns();
	if (budget && !placing_budget_take_turn(budget, set))
		return 0;
	if (set->extent == EXTENT_NONE)
		begin_placing(set);
	while ((error = probe_plan_next(&set->plan, MAX_PROBE_LINKS - set->links.count,
					&set->slice)) == -EAGAIN &&
	       !set->links.count)
		probe_plan_make(&set->plan);
	if (!error && set->slice.count) {
		list_pages(set);
		return start_thread(set, CHANGE_PLACE);
	}
	if (error && budget && set->links.count) {
		if (error == -EDQUOT)
			budget->narrowing[set->options.plan.user] = NARROWING_FOR_MEMORY;
		return start_removal(set);
	}
	if (error && !budget) {
		set->extent = set->links.count ? EXTENT_PART : EXTENT_NONE;
		return fail(set, error);
	}
	fd_close(&set->slice.claim);
	set->omission = error;
	complete(set);
	return 0;
}

/* A link's breakpoints go in order. Closing it then waits a tenth of a second for grace periods. */
static void notice_lifting(struct probe_set *set)
{
	const struct probe_plan *plan = &set->plan;

	if (set->change == CHANGE_REMOVE && set->options.method == UPROBES_MULTI &&
	    set->state.last_removed_ns == NEVER && plan->placed && !set->woken_count &&
	    !probe_links_has_breakpoint(&set->links, plan->offsets[plan->placed - 1]))
		set->state.last_removed_ns = clock_now_ns();
}

static int give_up_if_stuck(struct probe_set *set)
{
	uint64_t patience_ns = set->wanted ? FETCHING_NS : UNWANTED_FETCHING_NS;

	if (set->change != CHANGE_PLACE || clock_now_ns() < set->began_ns + patience_ns ||
	    set->links.count || !abandon_thread(set))
		return 0;
	set->extent = EXTENT_NONE;
	return fail(set, -ETIMEDOUT);
}

static int advance(struct probe_set *set)
{
	if (set->change != CHANGE_NONE && set->stage != THREAD_DONE) {
		notice_lifting(set);
		return give_up_if_stuck(set);
	}

	int error = set->change == CHANGE_NONE ? 0 : finish_change(set);

	if (error)
		return error;
	if (!set->wanted)
		set->asked_ns = 0;
	if (set->extent != EXTENT_NONE && (!set->wanted || set->is_outdated))
		return start_removal(set);
	if (set->wanted && set->extent != EXTENT_ALL)
		return place_next_slice(set);
	if (set->extent != EXTENT_ALL || !set->sweep_wanted)
		return 0;
	tell_beginning(set, CHANGE_SWEEP);
	set->sweep_wanted = false;
	return start_thread(set, CHANGE_SWEEP);
}

int probe_set_poll(struct probe_set *set)
{
	if (!set)
		return 0;
	set->may_linger = set->is_asked_to_linger && !set->wanted && !set->sweep_wanted;
	if (set->wanted != set->counts_as_wanting)
		tell_budget(set);

	int error = advance(set);

	tell_budget(set);
	return error;
}
