/*
 * Nothing marks a process as a trainer. Launchers and some helpers are known by name, and are never
 * probed. An offshoot of a process that is stepping is taken for its worker. Every other process is
 * watched, and what it then does decides under whom it is shown.
 */
#include "fleet/node.h"

#include <errno.h>
#include <inttypes.h>
#include <malloc.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/deadline.h"
#include "base/io.h"
#include "base/log.h"
#include "target/cgroups.h"
#include "target/discovery.h"

#define CENSUS_NS NS_PER_S
#define IDLE_MS 250
#define SETTLING_MS 25
#define SETTLING_NS (3 * NS_PER_S)
#define MAX_RESIDENTS 8192

/* An offshoot waits this long to see whether its parent steps, and is watched once that has
 * stopped. */
#define OFFSHOOT_GRACE_NS (1500 * NS_PER_MS)
#define PARENT_PATIENCE_NS (60 * NS_PER_S)

#define MAX_FAILURES 3
#define RETRY_NS (5 * NS_PER_S)

#define FORKED_WITHOUT_EXEC 0x40 /* the kernel's PF_FORKNOEXEC */
/* Attaching, or an inspection, that takes longer is waiting for a hung mount. */
#define ATTACHING_NS (5 * NS_PER_S)
#define CLOSING_NS (3 * NS_PER_S)
#define INSPECTIONS_AT_ONCE 4
/* A process is inspected again each time its age has grown by this factor, within these limits. */
#define INSPECTION_BACKOFF 2
#define SHORTEST_INSPECTION_PAUSE_NS (2 * NS_PER_S)
#define LONGEST_INSPECTION_PAUSE_NS (300 * NS_PER_S)

int node_init(struct node *node, const struct node_options *options, const pid_list *pids, int wake)
{
	*node = (struct node){
		.options = options, .wake = wake, .rings = epoll_create1(EPOLL_CLOEXEC)};
	if (node->rings < 0)
		return log_error(-errno, "cannot set up the event loop: %m");
	vec_for_each (pid, pids) {
		if (census_add_root(&node->census, *pid))
			return -ESRCH;
	}
	/* Or the threshold grows, and each watch's untouched buffer is zeroed in the heap. */
	mallopt(M_MMAP_THRESHOLD, 128 << 10);
	mallopt(M_ARENA_MAX, 1);
	deadline_enforce();
	return 0;
}

/* Taking probes out is mostly waiting, so all go at once. */
void node_deinit(struct node *node)
{
	eventfd_t count;

	uint64_t progress_ns = clock_now_ns();

	node->is_closing = true;
	while (node->residents.count && clock_now_ns() < progress_ns + CLOSING_NS) {
		size_t before = node->residents.count;

		node_poll(node);
		progress_ns = node->residents.count < before ? clock_now_ns() : progress_ns;
		if (poll(&(struct pollfd){.fd = node->wake, .events = POLLIN}, 1, SETTLING_MS) > 0)
			eventfd_read(node->wake, &count);
	}
	vec_free(&node->residents);
	gpu_meter_deinit(&node->gpus);
	census_deinit(&node->census);
	fd_close(&node->rings);
}

static bool is_excluded(const struct node_options *options, const struct identity *identity)
{
	bool excluded = identity->opts_out || !identity->is_known;

	vec_for_each (uid, &options->excluded_users)
		excluded |= *uid == identity->uid;
	vec_for_each (path, &options->excluded_cgroups)
		excluded |= cgroups_lie_under(identity->cgroups, *path);
	return excluded;
}

static enum resident_kind kind_of(const struct process *process, const struct process_stat *stat)
{
	if (strcmp(stat->name, WORKER_NAME) == 0 || discovery_is_helper(process))
		return RESIDENT_HELPER;
	if (discovery_names_launcher(process))
		return RESIDENT_LAUNCHER;
	if (!(stat->flags & FORKED_WITHOUT_EXEC) && discovery_is_fork_server(process))
		return RESIDENT_FORK_SERVER;
	return (stat->flags & FORKED_WITHOUT_EXEC) || discovery_is_spawned(process)
		       ? RESIDENT_OFFSHOOT
		       : RESIDENT_ON_ITS_OWN;
}

static void forget(struct resident *resident)
{
	child_stop(&resident->inspector);
	identity_deinit(&resident->identity);
	process_close(&resident->process);
	free(resident);
}

static void on_found(void *context, struct process *process, const struct process_stat *stat)
{
	struct node *node = context;
	struct resident *resident = xcalloc(1, sizeof(*resident));

	*resident = (struct resident){*process,
				      stat->start_ticks,
				      clock_now_ns(),
				      .kind = kind_of(process, stat),
				      .ancestors = {stat->parent},
				      .launches_per_step = -1};
	if (identity_read(&resident->identity, process) || node->residents.count == MAX_RESIDENTS) {
		node->failures += node->residents.count == MAX_RESIDENTS;
		forget(resident);
		return;
	}
	for (int i = 1; i < ANCESTORS; i++)
		resident->ancestors[i] = process_parent_of(resident->ancestors[i - 1]);
	resident->is_excluded = is_excluded(node->options, &resident->identity);
	vec_push(&node->residents, resident);
}

static void find_parents(const struct node *node)
{
	cleanup(map_free) struct map by_pid = {0};

	vec_for_each (item, &node->residents) {
		if (!(*item)->is_gone && (*item)->kind != RESIDENT_FORK_SERVER)
			*map_at(&by_pid, (uint64_t)(*item)->process.pid) = (uintptr_t)*item;
	}
	vec_for_each (item, &node->residents) {
		struct resident *resident = *item;

		resident->parent = NULL;
		for (int i = 0; i < ANCESTORS && !resident->parent; i++) {
			const uint64_t *found = map_find(&by_pid, (uint64_t)resident->ancestors[i]);
			struct resident *other =
				found ? (struct resident *)(uintptr_t)*found : NULL;

			if (other && other->start_ticks <= resident->start_ticks)
				resident->parent = other;
		}
	}
}

/* A fork inherits its parent's rank, and that is no rank of its own. */
static bool has_own_rank(const struct resident *resident)
{
	const struct resident *parent = resident->parent;

	return resident->kind == RESIDENT_OFFSHOOT && resident->identity.group && parent &&
	       parent->identified_ns >= resident->found_ns &&
	       (parent->identity.rank != resident->identity.rank ||
		parent->identity.world_size != resident->identity.world_size);
}

static void fold(const struct node *node)
{
	vec_for_each (item, &node->residents)
		(*item)->is_trainer = (*item)->tempo.latest_ns || has_own_rank(*item) ||
				      (*item)->kind == RESIDENT_ON_ITS_OWN ||
				      ((*item)->kind == RESIDENT_OFFSHOOT && !(*item)->parent);
	vec_for_each (item, &node->residents) {
		struct resident *parent = (*item)->parent;

		if (parent && !parent->tempo.latest_ns &&
		    ((*item)->tempo.latest_ns || (has_own_rank(*item) && !parent->identity.group)))
			parent->is_trainer = false; /* it is their launcher */
	}
}

static bool should_watch(const struct resident *resident, uint64_t now_ns)
{
	const struct resident *parent = resident->parent;

	if (resident->is_gone || resident->is_excluded || resident->kind >= RESIDENT_HELPER)
		return false;
	if (resident->kind != RESIDENT_OFFSHOOT || !parent || resident->tempo.latest_ns ||
	    has_own_rank(resident))
		return true;
	if (parent->kind == RESIDENT_HELPER || now_ns < parent->found_ns + OFFSHOOT_GRACE_NS)
		return false;
	return !parent->tempo.latest_ns ||
	       tempo_has_stopped(&parent->tempo, now_ns, PARENT_PATIENCE_NS);
}

static void on_step(void *context, const struct watched_step *step)
{
	struct resident *resident = context;

	if (!resident->tempo.latest_ns) {
		log_debug("pid %d: its steps are seen", resident->process.pid);
		resident->next_inspection_ns = 0; /* it has joined its group by now */
	}
	tempo_add(&resident->tempo, step);
}

static void note_failure(struct node *node, struct resident *resident)
{
	node->failures++;
	resident->failures++;
	resident->retry_ns = clock_now_ns() + RETRY_NS;
}

static void start_watch(struct node *node, struct resident *resident)
{
	struct watch_options options = {node->options->method, node->wake,
					node->options->stack_rate, on_step, resident};

	resident->watched_ns = clock_now_ns();
	if (watch_start(&resident->process, &options, &resident->watch)) {
		note_failure(node, resident);
		return;
	}
	epoll_ctl(node->rings, EPOLL_CTL_ADD, watch_bell(resident->watch),
		  &(struct epoll_event){.events = EPOLLIN | EPOLLET});
	resident_queued_ns(resident);
	malloc_trim(0); /* loading has read the kernel's types */
}

static void tend_watch(struct node *node, struct resident *resident, uint64_t now_ns)
{
	bool was_ready = watch_is_ready(resident->watch);

	if (!should_watch(resident, now_ns))
		watch_stop(resident->watch);

	int error = watch_poll(resident->watch);

	resident->is_gone |= error == -ESRCH;
	if (error && error != -ESRCH)
		note_failure(node, resident);
	if (!was_ready && watch_is_ready(resident->watch))
		log_info(resident->identity.rank < 0
				 ? "pid %d: watching %s of %s, job %s"
				 : "pid %d: watching %s of %s, job %s, rank %ld",
			 resident->process.pid, resident->process.name, resident->identity.user,
			 resident->identity.job_id, resident->identity.rank);
	if (!watch_is_over(resident->watch))
		return;
	if (watch_is_ready(resident->watch))
		log_info("pid %d: no longer watched", resident->process.pid);
	epoll_ctl(node->rings, EPOLL_CTL_DEL, watch_bell(resident->watch), NULL);
	watch_destroy(&resident->watch);
	malloc_trim(0);
}

/* A worker takes its name just after it is forked. */
static void check_unwatched(struct resident *resident, uint64_t now_ns)
{
	struct process_stat stat;

	resident->is_gone |= process_has_ended(&resident->process);
	if (resident->kind == RESIDENT_OFFSHOOT &&
	    now_ns < resident->found_ns + PARENT_PATIENCE_NS &&
	    !process_read_stat(&resident->process, &stat) && strcmp(stat.name, WORKER_NAME) == 0)
		resident->kind = RESIDENT_HELPER;
}

static bool drop_the_gone(struct node *node)
{
	size_t before = node->residents.count;

	for (size_t i = before; i-- > 0;) {
		struct resident *resident = node->residents.items[i];

		if (!resident->is_gone || resident->watch)
			continue;
		if (!process_has_ended(&resident->process)) /* it may load torch again */
			census_forget(&node->census, resident->process.pid);
		forget(resident);
		vec_remove(&node->residents, i);
	}
	return node->residents.count != before;
}

static void take_census(struct node *node, uint64_t now_ns)
{
	node->census_ns = now_ns;
	vec_for_each (item, &node->residents) {
		if (!(*item)->tempo.latest_ns || !(*item)->watch)
			check_unwatched(*item, now_ns);
	}
	census_take(&node->census, on_found, node);
	find_parents(node);
}

static void finish_inspection(const struct node *node, struct resident *resident)
{
	struct identity *identity = &resident->identity;
	bool is_first = !*identity->job_id;

	if (identity_finish_inspection(&resident->inspector, identity))
		return;
	if (is_first && !identity->is_known && !process_has_ended(&resident->process))
		log_warning("pid %d is left alone: its environment cannot be read, so it may have "
			    "set " OPT_OUT_VARIABLE,
			    resident->process.pid);
	resident->identified_ns = resident->inspected_ns;
	resident->is_excluded = is_excluded(node->options, identity);
	if (identity->is_worker)
		resident->kind = RESIDENT_HELPER;
	else if (resident->kind == RESIDENT_LAUNCHER && identity->group)
		resident->kind = RESIDENT_ON_ITS_OWN; /* its script only has a launcher's name */

	/* The two can be compared only by what the parent has become since the child began. */
	if (identity->group && resident->parent &&
	    resident->parent->inspected_ns < resident->found_ns)
		resident->parent->next_inspection_ns = 0;
}

static void start_inspection(struct resident *resident, uint64_t now_ns)
{
	uint64_t pause_ns =
		max_u64((now_ns - min_u64(now_ns, resident->found_ns)) * INSPECTION_BACKOFF,
			SHORTEST_INSPECTION_PAUSE_NS);

	resident->inspected_ns = clock_now_ns();
	resident->next_inspection_ns = now_ns + min_u64(pause_ns, LONGEST_INSPECTION_PAUSE_NS);
	identity_start_inspection(&resident->inspector, &resident->identity, &resident->process);
}

/* Returns whether any is under way that should end soon. */
static bool tend_inspections(const struct node *node, uint64_t now_ns)
{
	size_t running = 0;

	vec_for_each (item, &node->residents) {
		if (child_running(&(*item)->inspector))
			finish_inspection(node, *item);
		running += child_running(&(*item)->inspector) &&
			   now_ns < (*item)->inspected_ns + SHORTEST_INSPECTION_PAUSE_NS;
	}
	vec_for_each (item, &node->residents) {
		struct resident *resident = *item;

		if (running < INSPECTIONS_AT_ONCE && !resident->is_gone &&
		    resident->kind != RESIDENT_HELPER && resident->kind != RESIDENT_FORK_SERVER &&
		    !child_running(&resident->inspector) &&
		    now_ns >= resident->next_inspection_ns) {
			start_inspection(resident, now_ns);
			running++;
		}
	}
	return running;
}

/* Loading a watch's programs holds the loop up, so one starts at a time. */
static bool start_next(struct node *node, uint64_t now_ns)
{
	size_t watches = 0;

	vec_for_each (item, &node->residents)
		watches += !!(*item)->watch;
	vec_for_each (item, &node->residents) {
		struct resident *resident = *item;

		if (resident->watch || resident->failures >= MAX_FAILURES ||
		    now_ns < resident->retry_ns || !should_watch(resident, now_ns))
			continue;
		if (watches < MAX_WATCHES) {
			start_watch(node, resident);
			return true;
		}
		if (resident->has_waited)
			continue;
		log_warning("pid %d is not watched while %d processes are", resident->process.pid,
			    MAX_WATCHES);
		resident->has_waited = true;
		node->failures++;
	}
	return false;
}

int node_poll(struct node *node)
{
	struct epoll_event signalled[MAX_WATCHES];
	uint64_t now_ns = clock_now_ns();
	bool is_settling = false;

	epoll_wait(node->rings, signalled, MAX_WATCHES, 0);
	if (!node->is_closing) {
		gpu_meter_poll(&node->gpus);
		if (now_ns >= node->census_ns + CENSUS_NS)
			take_census(node, now_ns);
	}
	node->is_attaching = false;
	vec_for_each (item, &node->residents) {
		(*item)->is_gone |= node->is_closing;
		if ((*item)->watch)
			tend_watch(node, *item, now_ns);
		node->is_attaching |= (*item)->watch && !watch_is_ready((*item)->watch) &&
				      now_ns < (*item)->watched_ns + ATTACHING_NS;
		is_settling |= (*item)->watch && now_ns < (*item)->found_ns + SETTLING_NS;
	}
	if (drop_the_gone(node))
		find_parents(node);
	node->is_inspecting = tend_inspections(node, now_ns);
	fold(node);
	if (start_next(node, now_ns)) {
		node->is_attaching = true;
		return 0;
	}
	return is_settling ? SETTLING_MS : IDLE_MS;
}

struct resident *node_find(const struct node *node, pid_t pid)
{
	vec_for_each (item, &node->residents) {
		if ((*item)->process.pid == pid && resident_is_listed(*item))
			return *item;
	}
	return NULL;
}

const struct resident *resident_owner(const struct resident *resident)
{
	for (int depth = 0; resident && !resident->is_trainer && depth < ANCESTORS; depth++)
		resident = resident->parent;
	return resident && resident->is_trainer ? resident : NULL;
}

int64_t resident_queued_ns(struct resident *resident)
{
	uint32_t tid = resident->watch ? watch_loop_thread(resident->watch)
				       : (uint32_t)resident->process.pid;
	cleanup_free char *path = xasprintf("task/%" PRIu32 "/schedstat", tid), *text = NULL;

	if (io_read_file(resident->process.dir, path, 256, &text, NULL))
		return -1;

	uint64_t queued_ns = strtoull(strchrnul(text, ' '), NULL, 10);

	if (tid == resident->queued_tid)
		resident->queued_total_ns += queued_ns - min_u64(queued_ns, resident->queued_ns);
	resident->queued_tid = tid;
	resident->queued_ns = queued_ns;
	return (int64_t)resident->queued_total_ns;
}
