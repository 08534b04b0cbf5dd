#include "fleet/sampling.h"

#include <errno.h>

#include "base/log.h"
#include "fleet/listing.h"

/* A capture is started between these two ahead of its window, to attach. */
#define SHORTEST_LEAD_NS (2500 * NS_PER_MS)
#define LONGEST_LEAD_NS (4 * NS_PER_S)

/* Nodes notice slow steps at about the same time, and round that up to the same instant. */
#define SLOW_GRID_NS (5 * NS_PER_S)

/* Periodic captures leave enough of the budget for one of slow steps. */
#define PERIODIC_NEEDS 2

static void keep_account(const struct sampling *sampling, struct resident *trainer,
			 uint64_t elapsed_ns)
{
	int64_t cost_ns = tempo_take_cost(&trainer->tempo);

	if (tempo_can_measure(&trainer->tempo))
		budget_earn(&trainer->budget, &sampling->options->budget, elapsed_ns);
	if (cost_ns < 0)
		return;
	budget_spend(&trainer->budget, (uint64_t)cost_ns, trainer->was_asked_for);
	log_info("pid %d: the capture cost it %.0f ms", trainer->process.pid,
		 (double)cost_ns / (double)NS_PER_MS);
}

/* A job whose cost cannot be measured is not captured. */
static bool affords(const struct sampling *sampling, const resident_list *ranks, unsigned captures)
{
	bool all = sampling->options->budget.share > 0;

	vec_for_each (rank, ranks)
		all &= tempo_can_measure(&(*rank)->tempo) && !(*rank)->tempo.meter.begin_ns &&
		       budget_affords(&(*rank)->budget, &sampling->options->budget, captures);
	return all;
}

/* -EBUSY if it must wait for another, and otherwise as orders_place(). */
static int place(const struct sampling *sampling, const struct resident *trainer,
		 enum order_reason reason, uint64_t start_wall_ns)
{
	struct errand_plan plan = sampling->orders->options->plan;
	cleanup_free char *answer = NULL;

	plan.is_dump = reason == ORDER_STOPPED;
	plan.duration_ns = plan.is_dump ? 0 : plan.duration_ns;
	plan.start_wall_ns = start_wall_ns;
	if (orders_has_unasked(sampling->orders) || orders_covers(sampling->orders, trainer))
		return -EBUSY;
	return orders_place(sampling->orders, trainer, reason, &plan, &answer);
}

/* One dump for each stop, when the last rank has stopped too. */
static void dump_if_stopped(const struct sampling *sampling, const resident_list *ranks,
			    uint64_t now_ns)
{
	struct resident *leader = ranks->items[0];
	uint64_t patience_ns = sampling->options->stall_ns, latest_ns = 0;

	vec_for_each (rank, ranks) {
		const struct tempo *tempo = &(*rank)->tempo;

		if (!patience_ns ||
		    (tempo->latest_ns && !tempo_has_stopped(tempo, now_ns, patience_ns)))
			return;
		latest_ns = max_u64(latest_ns, tempo->latest_ns);
	}
	if (latest_ns > leader->stop_handled_ns && now_ns >= leader->dump_retry_ns &&
	    !place(sampling, leader, ORDER_STOPPED, 0))
		leader->stop_handled_ns = latest_ns;
}

static void capture_if_slow(const struct sampling *sampling, const resident_list *ranks)
{
	struct resident *leader = ranks->items[0];
	uint64_t start_ns =
		((clock_wall_ns() + SHORTEST_LEAD_NS) / SLOW_GRID_NS + 1) * SLOW_GRID_NS;
	bool has_turned = false;

	vec_for_each (rank, ranks)
		has_turned |= (*rank)->tempo.is_slow &&
			      (*rank)->tempo.turned_slow_ns > leader->slow_handled_ns;
	if (has_turned && affords(sampling, ranks, 1) &&
	    place(sampling, leader, ORDER_SLOW, start_ns) != -EBUSY)
		leader->slow_handled_ns = clock_now_ns();
}

static void capture_if_due(struct sampling *sampling, const resident_list *ranks)
{
	struct resident *leader = ranks->items[0];
	const struct identity *who = &leader->identity;
	cleanup_free char *key = who->group ? xstrdup(who->job_id)
					    : xasprintf("%s %d", who->job_id, leader->process.pid);
	uint64_t wall_ns = clock_wall_ns();
	uint64_t start_ns = budget_next_start(&leader->budget, &sampling->options->budget, key,
					      wall_ns + SHORTEST_LEAD_NS);

	if (start_ns > wall_ns + LONGEST_LEAD_NS || start_ns == leader->planned_ns)
		return;
	leader->planned_ns = start_ns;
	if (affords(sampling, ranks, PERIODIC_NEEDS) &&
	    place(sampling, leader, ORDER_PERIODIC, start_ns) == -EBUSY)
		sampling->skipped++;
}

void sampling_poll(struct sampling *sampling)
{
	const struct node *node = sampling->orders->node;
	uint64_t now_ns = clock_now_ns(),
		 elapsed_ns = sampling->polled_ns ? now_ns - sampling->polled_ns : 0;

	sampling->polled_ns = now_ns;
	vec_for_each (item, &node->residents) {
		if (!resident_is_listed(*item))
			continue;

		resident_list ranks = listing_collect_job(node, *item);

		keep_account(sampling, *item, elapsed_ns);
		if (ranks.items[0] == *item) {
			dump_if_stopped(sampling, &ranks, now_ns);
			capture_if_slow(sampling, &ranks);
			if (sampling->options->budget.period_ns &&
			    !tempo_has_stopped(&(*item)->tempo, now_ns, LONGEST_LEAD_NS))
				capture_if_due(sampling, &ranks);
		}
		vec_free(&ranks);
	}
}
