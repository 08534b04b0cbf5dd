/*
 * The kernel takes the trainer's mmap lock for each site that it changes, and a probe hit must wait
 * for that lock. With the operators in use probed, a step would crawl until the last of thousands
 * of sites was done. So the sites that have ever run, a few hundred, go in last and come out first.
 *
 * Within those two groups the sites are in the order of their offsets. Clearing a site in a forked
 * child gives it a copy of the page, until the page's last site is cleared. In any other order each
 * child would for a while hold a copy of nearly every page.
 */
#include "capture/probe_plan.h"

#include <errno.h>

#include "target/guards.h"

/* Idle sites and workers leave this much more for what else a window needs. */
#define EXTRA_MARGIN_BYTES (4 * MB)
/* Below this much room, the limit is checked again after every few hundred pages. */
#define AMPLE_ROOM_BYTES (256 * MB)
#define CAUTIOUS_SLICE_SITES 2048

static int compare_sites(const void *a, const void *b)
{
	return COMPARE(((const struct site *)a)->offset, ((const struct site *)b)->offset);
}

void probe_plan_init(struct probe_plan *plan, const struct probe_plan_options *options)
{
	size_t count = options->count;

	*plan = (struct probe_plan){
		.options = *options,
		.sites = xcalloc(count, sizeof(*plan->sites)),
		.was_idle = xcalloc(count, sizeof(*plan->was_idle)),
		.offsets = xcalloc(count, sizeof(*plan->offsets)),
		.sorted = xcalloc(count, sizeof(*plan->sorted)),
	};
	plan->options.sites = memcpy(plan->sites, options->sites, count * sizeof(*plan->sites));
	qsort(plan->sites, count, sizeof(*plan->sites), compare_sites);
}

void probe_plan_deinit(struct probe_plan *plan)
{
	free(plan->sites);
	free(plan->was_idle);
	free(plan->offsets);
	free(plan->sorted);
}

static enum narrowing narrowing_of(const struct probe_plan_options *options)
{
	const struct placing_budget *budget = options->budget;

	if (options->skips_idle)
		return NARROWING_ASKED;
	return budget ? budget->narrowing[options->user] : NARROWING_NONE;
}

static void append_offsets(struct probe_plan *plan, bool of_idle)
{
	for (size_t i = 0; i < plan->options.count; i++) {
		if (plan->was_idle[i] == of_idle)
			plan->offsets[plan->count++] = plan->sites[i].offset;
	}
}

void probe_plan_make(struct probe_plan *plan)
{
	const struct probe_plan_options *options = &plan->options;

	guards_find_idle(options->process, options->library, plan->sites, options->count,
			 plan->was_idle);
	for (size_t i = 0; options->run_by_peers && i < options->count; i++) {
		options->run_by_peers[i] |= !plan->was_idle[i];
		plan->was_idle[i] = !options->run_by_peers[i];
	}
	plan->narrowing = narrowing_of(options);
	plan->count = plan->placed = 0;
	if (!plan->narrowing)
		append_offsets(plan, true);
	plan->idle_count = plan->count;
	append_offsets(plan, false);
	for (size_t i = 0, count = 0; i < options->count; i++) {
		if (!plan->narrowing || !plan->was_idle[i])
			plan->sorted[count++] = plan->sites[i].offset;
	}
}

uint64_t probe_plan_bytes(const struct probe_plan *plan, size_t from, size_t to)
{
	uint64_t page = (uint64_t)getpagesize(), bytes = 0;

	for (size_t i = from; i < to; i++)
		bytes += i > from && plan->offsets[i] / page == plan->offsets[i - 1] / page ? 0
											    : page;
	return bytes;
}

/* The idle sites can be done without, so they leave room for the job to return to its peak. */
static int claim_extra(const struct probe_plan *plan, uint64_t bytes, uint64_t later_bytes)
{
	const struct probe_plan_options *options = &plan->options;

	return memory_guard_claim(
		options->guard, PAYER_TRAINER, bytes,
		later_bytes + EXTRA_MARGIN_BYTES +
			memory_guard_margin(options->guard, options->budget->ranks));
}

static int narrow(const struct probe_plan *plan, enum narrowing reason)
{
	plan->options.budget->narrowing[plan->options.user] = reason;
	return -EAGAIN;
}

static int next_idle(const struct probe_plan *plan, size_t links_left, struct probe_slice *ret)
{
	const struct probe_plan_options *options = &plan->options;
	const struct placing_budget *budget = options->budget;
	size_t left = plan->idle_count - plan->placed, most = placing_budget_slice(budget);
	bool is_rank = options->user == BUDGET_RANK;

	/* The peers are judged by the first slice, and what they have taken since is measured. */
	size_t peers =
		is_rank ? options->peers - min_u64(options->peers - 1,
						   budget->wanting_ranks - budget->waiting_ranks)
			: options->peers;
	size_t others = plan->placed ? 0 : peers - 1;

	if (!placing_budget_affords(budget, options->user,
				    is_rank ? options->peers * plan->count
					    : peers * (plan->count - plan->placed)))
		return narrow(plan, NARROWING_FOR_TIME);
	if (memory_guard_room(options->guard, PAYER_TRAINER) < AMPLE_ROOM_BYTES)
		most = min_u64(most, CAUTIOUS_SLICE_SITES);
	ret->count = links_left > 2 ? min_u64(left, most) : left;

	size_t end = plan->placed + ret->count;

	ret->claim = claim_extra(plan, probe_plan_bytes(plan, plan->placed, end),
				 probe_plan_bytes(plan, end, plan->count) +
					 others * probe_plan_bytes(plan, 0, plan->count));
	return ret->claim < 0 ? narrow(plan, NARROWING_FOR_MEMORY) : 0;
}

int probe_plan_next(struct probe_plan *plan, size_t links_left, struct probe_slice *ret)
{
	const struct probe_plan_options *options = &plan->options;
	size_t end = plan->placed < plan->idle_count ? plan->idle_count : plan->count;
	uint64_t bytes = probe_plan_bytes(plan, plan->placed, end);

	*ret = (struct probe_slice){end - plan->placed, -1};
	if (options->budget && plan->placed < plan->idle_count)
		return next_idle(plan, links_left, ret);
	if (!options->budget || options->user == BUDGET_RANK || plan->placed)
		return memory_guard_fits(options->guard, bytes) ? 0 : -EDQUOT;
	if (!placing_budget_affords(options->budget, BUDGET_WORKER, ret->count))
		return -ETIME;
	ret->claim = memory_guard_claim(options->guard, PAYER_TRAINER, bytes, EXTRA_MARGIN_BYTES);
	return ret->claim < 0 ? -EDQUOT : 0;
}

const char *narrowing_describe(enum narrowing narrowing, enum budget_user user,
			       const struct memory_guard *guard)
{
	if (narrowing == NARROWING_ASKED)
		return "--only-used-operators";
	if (narrowing == NARROWING_FOR_MEMORY)
		return memory_guard_reason(guard);
	return user == BUDGET_RANK ? "probing all of them would take too long; see --all-operators"
				   : "probing all of them would take too long; see --all-workers";
}

bool probe_plan_list_woken(const struct probe_plan *plan, struct sites *ret)
{
	const struct probe_plan_options *options = &plan->options;
	cleanup_free bool *is_idle = xcalloc(options->count, sizeof(*is_idle));

	if (!memchr(plan->was_idle, true, options->count))
		return true;
	if (!guards_find_idle(options->process, options->library, plan->sites, options->count,
			      is_idle))
		return false;
	for (size_t i = 0; i < options->count; i++) {
		if (plan->was_idle[i] && !is_idle[i])
			vec_push(&ret->list, plan->sites[i]);
	}
	return true;
}
