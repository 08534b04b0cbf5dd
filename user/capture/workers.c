#include "capture/workers.h"

#include <errno.h>

#include "base/clock.h"
#include "base/log.h"

#define MAX_WORKERS 256
#define MAX_PROBED 8

/* After the budget has refused one, no other is tried for so long. */
#define REFUSAL_NS NS_PER_S

/* Assumed for each worker's probes until it has been measured. */
#define FIRST_PLACING_NS (100 * NS_PER_MS)

/* Workers are forked at every epoch, and an ended one is kept for the window that it ran in. */
#define MAX_KEPT 4096

struct worker {
	struct found_worker *found;
	struct probe_set *probes; /* NULL while it has none */
	struct sampler sampler;
	VEC(uint32_t) threads;
	uint64_t ended_ns;	     /* NEVER while it lives */
	uint64_t since_ns, until_ns; /* its probes were last all in place */
	int error;		     /* in placing those */
	enum narrowing narrowing;    /* of those */
	bool is_awaited, lacks_samples;
};

static void release(struct worker *worker)
{
	probe_set_destroy(&worker->probes);
	sampler_close(&worker->sampler);
	found_worker_close(worker->found);
}

static void forget(struct workers *workers, size_t index)
{
	struct worker *worker = workers->list.items[index];
	uint64_t unused;

	vec_for_each (tid, &worker->threads)
		map_take(&workers->threads, *tid, &unused);
	release(worker);
	found_worker_free(worker->found);
	vec_free(&worker->threads);
	free(worker);
	vec_remove(&workers->list, index);
}

void workers_init(struct workers *workers, struct probes *probes, const struct details *details)
{
	*workers = (struct workers){.probes = probes,
				    .details = details,
				    .finder = {.probes = probes, .details = details}};
}

static void follow_periods(struct workers *workers, bool wanted, bool in_window)
{
	struct placing_budget *budget = workers->probes->options.budget;

	if ((wanted && !workers->was_wanted) || (in_window && !workers->was_in_window))
		workers->refused_ns = 0;
	placing_budget_follow(budget, PERIOD_ARMED, &workers->was_wanted, wanted);
	placing_budget_follow(budget, PERIOD_WINDOW, &workers->was_in_window, in_window);
}

void workers_deinit(struct workers *workers)
{
	if (workers->was_wanted || workers->was_in_window)
		follow_periods(workers, false, false);
	while (workers->list.count)
		forget(workers, workers->list.count - 1);
	vec_free(&workers->list);
	map_free(&workers->threads);
	free(workers->have_run);
	worker_finder_deinit(&workers->finder);
}

static size_t count_living(const struct workers *workers, bool probed)
{
	size_t count = 0;

	vec_for_each (worker, &workers->list)
		count += (*worker)->ended_ns == NEVER && (!probed || (*worker)->probes);
	return count;
}

static void add_thread(struct workers *workers, struct worker *worker, uint32_t tid)
{
	vec_push(&worker->threads, tid);
	*map_at(&workers->threads, tid) = (uintptr_t)worker;
}

static void adopt(struct workers *workers, struct found_worker *found)
{
	struct probes *probes = workers->probes;

	if (count_living(workers, false) == MAX_WORKERS) {
		workers->has_too_many = true;
		found_worker_free(found);
		return;
	}

	struct worker *worker = xcalloc(1, sizeof(*worker));

	log_debug("pid %d: pid %d is a DataLoader's worker", probes->process->pid,
		  found->process.pid);
	*worker = (struct worker){.found = found, .ended_ns = NEVER, .since_ns = NEVER};
	vec_push(&workers->list, worker);
	programs_follow_process(probes->programs, &found->process);
	add_thread(workers, worker, (uint32_t)found->process.pid);
	worker->lacks_samples = sampler_open(&worker->sampler, &found->process,
					     programs_fd(probes->programs, PROGRAM_SAMPLES),
					     content_needs_python(&workers->details->content));
}

static size_t most_probed(const struct workers *workers)
{
	return workers->details->content.all_workers ? MAX_WORKERS : MAX_PROBED;
}

static bool is_kernel_busy(const struct workers *workers)
{
	bool is_busy = probe_set_is_changing(workers->probes->sets[GROUP_OPERATORS]);

	vec_for_each (worker, &workers->list)
		is_busy |= probe_set_is_changing((*worker)->probes);
	return is_busy;
}

static bool may_probe_more(const struct workers *workers, uint64_t now_ns)
{
	return count_living(workers, true) < most_probed(workers) &&
	       now_ns >= workers->refused_ns + REFUSAL_NS;
}

static struct probe_set *copy_probes(struct workers *workers, const struct worker *worker)
{
	const struct probe_set *operators = workers->probes->sets[GROUP_OPERATORS];
	size_t peers = workers->probes->options.budget->ranks *
		       min_u64(count_living(workers, false), most_probed(workers));

	if (!workers->have_run)
		workers->have_run = xcalloc(probe_set_plan(operators)->options.count, sizeof(bool));
	return probe_set_copy(operators, &worker->found->process, &worker->found->torch, peers,
			      workers->have_run);
}

/* Whole sets are removed one at a time, so that the machine's forks get a turn in between. */
static void choose_probes(struct workers *workers, struct worker *worker, bool wanted,
			  uint64_t now_ns)
{
	const struct placing_budget *budget = workers->probes->options.budget;

	if (wanted && !worker->probes && !budget->waiting_ranks && !budget->placer &&
	    may_probe_more(workers, now_ns))
		worker->probes = copy_probes(workers, worker);
	if (wanted || probe_set_plan(worker->probes)->narrowing ||
	    probe_set_is_changing(worker->probes) || !is_kernel_busy(workers))
		probe_set_want(worker->probes, wanted);
}

static void tend_probes(struct workers *workers, struct worker *worker, bool wanted,
			uint64_t now_ns)
{
	choose_probes(workers, worker, wanted, now_ns);

	int error = probe_set_poll(worker->probes);

	if (probe_set_omission(worker->probes)) {
		workers->refused_ns = now_ns;
		workers->lacked_memory = probe_set_omission(worker->probes) == -EDQUOT;
		probe_set_destroy(&worker->probes);
	}
	const struct probe_state *state = probe_set_state(worker->probes);

	worker->error = worker->error ? worker->error : error;
	if (state->complete_since_ns == NEVER) {
		worker->until_ns = min_u64(worker->until_ns, now_ns);
	} else {
		worker->since_ns = state->complete_since_ns;
		worker->until_ns = NEVER;
		worker->narrowing = probe_set_plan(worker->probes)->narrowing;
	}
	if (!wanted && probe_set_is_gone(worker->probes))
		probe_set_destroy(&worker->probes);
	worker->is_awaited &= wanted && worker->until_ns != NEVER &&
			      (worker->probes || may_probe_more(workers, now_ns));
}

static void follow(struct workers *workers, struct worker *worker, bool wanted, uint64_t now_ns)
{
	if (worker->ended_ns == NEVER && process_has_ended(&worker->found->process))
		worker->ended_ns = now_ns;
	wanted &= worker->ended_ns == NEVER;
	sampler_run(&worker->sampler, wanted);
	tend_probes(workers, worker, wanted && !worker->error, now_ns);
	if (worker->ended_ns != NEVER && !worker->probes)
		release(worker);
}

static void update_state(struct workers *workers, bool wanted, uint64_t now_ns)
{
	struct probe_state *state = &workers->state;
	bool is_waiting = !wanted, are_lifted = true;

	vec_for_each (worker, &workers->list) {
		is_waiting |= (*worker)->is_awaited;
		are_lifted &= probe_set_is_lifted((*worker)->probes);
	}
	state->last_removed_ns = are_lifted ? min_u64(state->last_removed_ns, now_ns) : NEVER;
	if (!wanted && !workers->has_measured)
		state->placing_took_ns =
			1 + min_u64(count_living(workers, false), most_probed(workers)) *
				    FIRST_PLACING_NS;
	if (is_waiting) {
		state->complete_since_ns = NEVER;
	} else if (state->complete_since_ns == NEVER) {
		state->complete_since_ns = now_ns;
		state->placing_took_ns = 1 + now_ns - workers->wanted_since_ns;
		workers->has_measured = true;
	}
}

void workers_poll(struct workers *workers, bool wanted, bool in_window)
{
	bool is_first = wanted && !workers->was_wanted;
	uint64_t now_ns = clock_now_ns();

	for (struct found_worker *found;
	     !workers->probes->leaving && (found = worker_finder_next(&workers->finder, now_ns));)
		adopt(workers, found);
	follow_periods(workers, wanted, in_window);
	if (is_first) {
		workers->wanted_since_ns = now_ns;
		workers->state.complete_since_ns = NEVER;
	}
	for (size_t i = workers->list.count; i-- > 0;) {
		struct worker *worker = workers->list.items[i];

		worker->is_awaited |= is_first;
		follow(workers, worker, wanted, now_ns);
		if (worker->ended_ns != NEVER && !worker->probes &&
		    (!wanted || workers->list.count > MAX_KEPT))
			forget(workers, i);
	}
	update_state(workers, wanted, now_ns);
}

bool workers_gone(const struct workers *workers)
{
	vec_for_each (worker, &workers->list) {
		if (!probe_set_is_gone((*worker)->probes))
			return false;
	}
	return true;
}

static struct worker *owner_of(struct workers *workers, uint32_t tid)
{
	const uint64_t *known = map_find(&workers->threads, tid);

	if (known)
		return (struct worker *)(uintptr_t)*known;
	vec_for_each (worker, &workers->list) {
		if ((*worker)->ended_ns == NEVER &&
		    process_has_thread(&(*worker)->found->process, tid)) {
			add_thread(workers, *worker, tid);
			return *worker;
		}
	}
	*map_at(&workers->threads, tid) = 0;
	return NULL;
}

static bool is_sample_or_state(const struct rec_header *record)
{
	return record->kind == REC_STATE ||
	       (record->kind == REC_STACK &&
		((const struct rec_stack *)record)->cause >= STACK_SAMPLE);
}

bool workers_admit(struct workers *workers, const struct rec_header *record,
		   struct worker_memory **ret)
{
	struct worker *worker =
		workers->list.count && record->tid ? owner_of(workers, record->tid) : NULL;

	*ret = worker ? &worker->found->memory : NULL;
	return !worker || is_sample_or_state(record) ||
	       (record->time_ns >= worker->since_ns && record->time_ns < worker->until_ns);
}

static const char *why_unprobed(const struct workers *workers)
{
	if (workers->lacked_memory)
		return memory_guard_reason(workers->probes->guard);
	return workers->details->content.all_workers
		       ? "they were too short-lived to probe"
		       : "they were too many or too short-lived to probe; see --all-workers";
}

static bool has_woken(const struct worker *worker)
{
	cleanup(sites_free) struct sites woken = {0};

	return !worker->probes || !probe_plan_list_woken(probe_set_plan(worker->probes), &woken) ||
	       woken.list.count;
}

void workers_describe(const struct workers *workers, struct recording *recording)
{
	size_t count = 0, late = 0, unprobed = 0, narrowed = 0;
	enum narrowing narrowing = NARROWING_NONE;
	bool may_lack_calls = false;
	bool has_failed = false, lacks_samples = false;

	vec_for_each (item, &workers->list) {
		const struct worker *worker = *item;

		if (worker->ended_ns <= recording->begin.time_ns ||
		    worker->found->unborn_ns >= recording->end.time_ns)
			continue;
		count++;
		has_failed |= worker->error && worker->error != -ESRCH;
		lacks_samples |= worker->lacks_samples;
		if (worker->since_ns >= recording->end.time_ns ||
		    worker->until_ns <= recording->begin.time_ns) {
			unprobed++;
		} else {
			late += worker->since_ns > recording->begin.time_ns;
			narrowed += worker->narrowing != NARROWING_NONE;
			narrowing = worker->narrowing ?: narrowing;
			may_lack_calls = may_lack_calls || (worker->narrowing && has_woken(worker));
		}
		vec_for_each (tid, &worker->threads)
			vec_push(&recording->workers,
				 (struct worker_thread){*tid, worker->found->process.pid,
							worker->since_ns, worker->ended_ns});
	}
	if (unprobed)
		vec_push(&recording->not_measured,
			 xasprintf("the operators of %zu of %zu DataLoader workers: %s", unprobed,
				   count, why_unprobed(workers)));
	if (narrowed)
		vec_push(&recording->not_measured,
			 xasprintf("operators that %zu of %zu DataLoader workers had not run when "
				   "they were probed (%s); %s",
				   narrowed, count,
				   narrowing_describe(narrowing, BUDGET_WORKER,
						      workers->probes->guard),
				   may_lack_calls ? "calls of some may be missing"
						  : "none has run since"));
	if (late)
		vec_push(&recording->not_measured,
			 xasprintf("the first operators of %zu of %zu DataLoader workers, which "
				   "were probed only after the window had begun",
				   late, count));
	worker_finder_describe(&workers->finder, recording);
	messages_add_if(&recording->not_measured, workers->has_too_many,
			"some DataLoader workers: there have been over 256 at once");
	messages_add_if(&recording->not_measured, lacks_samples,
			"the samples of some DataLoader workers: the kernel refused them");
	messages_add_if(&recording->warnings, has_failed,
			"a DataLoader worker could not be probed");
}
