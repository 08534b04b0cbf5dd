#include "fleet/orders.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>

#include "base/log.h"
#include "base/text.h"
#include "fleet/listing.h"

/* Beyond its window, for attaching and writing. */
#define PATIENCE_NS (600 * NS_PER_S)

#define FAILURES_KEPT_NS (600 * NS_PER_S)
#define MAX_ORDERS 256
/* One that takes this much longer than its window is stuck, as on a hung mount. */
#define OVERDUE_NS (45 * NS_PER_S)
/* Before a failed dump is tried again. The pause doubles each time. */
#define FIRST_DUMP_PAUSE_NS (2 * NS_PER_S)
#define LONGEST_DUMP_PAUSE_NS (600 * NS_PER_S)

const char *const ORDER_REASON_NAMES[ORDER_REASONS] = {"periodic", "slow", "stopped", "http",
						       "tensorboard"};

static void forget(struct orders *orders, size_t index)
{
	struct order *order = &orders->list.items[index];

	errand_kill(&order->child);
	free(order->id);
	free(order->failure);
	vec_free(&order->members);
	vec_remove(&orders->list, index);
}

void orders_deinit(struct orders *orders)
{
	while (orders->list.count)
		forget(orders, 0);
	vec_free(&orders->list);
}

static size_t count_running(const struct orders *orders, bool were_asked_for)
{
	size_t count = 0;

	vec_for_each (order, &orders->list)
		count += !order->failure && clock_now_ns() < order->overdue_ns &&
			 (order->reason >= ORDER_HTTP) == were_asked_for;
	return count;
}

bool orders_has_unasked(const struct orders *orders)
{
	return count_running(orders, false);
}

bool orders_covers(const struct orders *orders, const struct resident *trainer)
{
	vec_for_each (order, &orders->list) {
		vec_for_each (member, &order->members) {
			if (!order->failure && member->pid == trainer->process.pid)
				return true;
		}
	}
	return false;
}

/* The caller frees it. */
static char *host_name(void)
{
	char *host = xcalloc(HOST_NAME_MAX + 1, 1);

	gethostname(host, HOST_NAME_MAX);
	for (char *letter = host; *letter; letter++)
		*letter = isalnum((unsigned char)*letter) || strchr(".-", *letter) ? *letter : '_';
	return host;
}

/* Ids sort by time, and those of one interval on several nodes begin alike. */
static char *id_for(uint64_t wall_ns, pid_t pid, enum order_reason reason)
{
	cleanup_free char *host = host_name();
	time_t seconds = (time_t)(wall_ns / NS_PER_S);
	char stamp[32];

	strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%S", gmtime_r(&seconds, &(struct tm){0}));
	return xasprintf("%s.%03" PRIu64 "Z-%s-%d-%s", stamp, wall_ns / NS_PER_MS % 1000, host, pid,
			 ORDER_REASON_NAMES[reason]);
}

static char *describe(const struct order *order, const resident_list *ranks, uint64_t wall_ns,
		      uint64_t duration_ns)
{
	const struct identity *who = &ranks->items[0]->identity;
	cleanup_free char *host = host_name();
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);

	fprintf(out,
		"\"format\": %d, \"id\": \"%s\", \"reason\": \"%s\", \"host\": \"%s\", "
		"\"time_ms\": %" PRIu64 ", \"duration_ms\": %" PRIu64 ", \"uid\": %u, \"user\": ",
		STORE_FORMAT, order->id, ORDER_REASON_NAMES[order->reason], host,
		wall_ns / NS_PER_MS, duration_ns / NS_PER_MS, who->uid);
	text_write_json(out, who->user, strlen(who->user));
	fputs(", \"job_id\": ", out);
	text_write_json(out, who->job_id, strlen(who->job_id));
	fputs(", \"trainers\": [", out);
	vec_for_each (rank, ranks)
		fprintf(out,
			(*rank)->identity.rank < 0 ? "%s{\"pid\": %d, \"rank\": null}"
						   : "%s{\"pid\": %d, \"rank\": %ld}",
			rank == ranks->items ? "" : ", ", (*rank)->process.pid,
			(*rank)->identity.rank);
	fputc(']', out);
	return text_buffer_close(&buffer);
}

/* With their start times, so that no process which takes over a pid is captured in its place. */
static char *pids_of(const struct order *order)
{
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);

	vec_for_each (member, &order->members)
		fprintf(out, "%s%d@%" PRIu64, member == order->members.items ? "" : ",",
			member->pid, member->start_ticks);
	return text_buffer_close(&buffer);
}

/* The job's first rank keeps track of its dumps. */
static void follow_dump(const struct orders *orders, const struct order *order, bool is_stored)
{
	struct resident *leader = node_find(orders->node, order->members.items->pid);

	if (!leader || order->reason != ORDER_STOPPED)
		return;
	if (is_stored) {
		leader->dump_pause_ns = 0;
		return;
	}
	leader->stop_handled_ns = 0;
	leader->dump_pause_ns = min_u64(max_u64(2 * leader->dump_pause_ns, FIRST_DUMP_PAUSE_NS),
					LONGEST_DUMP_PAUSE_NS);
	leader->dump_retry_ns = clock_now_ns() + leader->dump_pause_ns;
}

static int start(struct orders *orders, const resident_list *ranks, enum order_reason reason,
		 const struct errand_plan *plan, char **ret)
{
	const struct resident *first = ranks->items[0];
	uint64_t now_ns = clock_now_ns(), wall_ns = max_u64(plan->start_wall_ns, clock_wall_ns());
	struct order order = {id_for(wall_ns, first->process.pid, reason),
			      reason,
			      first->identity.uid,
			      .is_dump = plan->is_dump,
			      .overdue_ns = now_ns + (wall_ns - min_u64(wall_ns, clock_wall_ns())) +
					    plan->duration_ns + OVERDUE_NS,
			      .deadline_ns =
				      now_ns + MAX_DELAY_NS + plan->duration_ns + PATIENCE_NS};

	vec_for_each (rank, ranks)
		vec_push(&order.members,
			 (struct dated_pid){(*rank)->process.pid, (*rank)->start_ticks});

	cleanup_free char *pids = pids_of(&order),
			  *description = describe(&order, ranks, wall_ns, plan->duration_ns);
	int error = errand_start(
		&order.child, &(struct errand){plan, orders->store, order.id, pids, description});

	vec_push(&orders->list, order);
	if (error) {
		orders->failed[reason]++;
		follow_dump(orders, &order, false);
		store_adopt(orders->store, order.id);
		forget(orders, orders->list.count - 1);
		*ret = xstrdup("the service cannot start it; its log says why");
		return -EIO;
	}
	vec_for_each (rank, ranks) {
		(*rank)->was_asked_for = reason >= ORDER_HTTP;
		if (!plan->is_dump)
			tempo_begin_meter(&(*rank)->tempo, now_ns);
	}
	log_info("capture %s begins, of job %s of %s", order.id, first->identity.job_id,
		 first->identity.user);
	*ret = xstrdup(order.id);
	return 0;
}

static char *why_invalid(const struct orders *orders, const struct errand_plan *plan)
{
	if (plan->duration_ns < NS_PER_MS || plan->duration_ns > orders->options->max_duration_ns)
		return xasprintf("the duration must be from 1 ms to %" PRIu64
				 " ms (--max-duration)",
				 orders->options->max_duration_ns / NS_PER_MS);
	if (plan->start_wall_ns > clock_wall_ns() + MAX_DELAY_NS)
		return xasprintf("the start must be at most %" PRIu64 " s ahead",
				 MAX_DELAY_NS / NS_PER_S);
	return NULL;
}

int orders_place(struct orders *orders, const struct resident *trainer, enum order_reason reason,
		 const struct errand_plan *plan, char **ret)
{
	resident_list ranks = listing_collect_job(orders->node, trainer);
	bool was_asked_for = reason >= ORDER_HTTP, is_covered = false;
	int error = -EBUSY;

	vec_for_each (rank, &ranks)
		is_covered |= orders_covers(orders, *rank);
	if (was_asked_for && (*ret = why_invalid(orders, plan)))
		error = -EINVAL;
	else if (is_covered)
		*ret = xstrdup("the job is being captured already");
	else if (was_asked_for &&
		 count_running(orders, true) >= (size_t)orders->options->max_captures)
		*ret = xstrdup("as many captures are under way as --max-captures allows");
	else
		error = start(orders, &ranks, reason, plan, ret);
	vec_free(&ranks);
	return error;
}

static void note_rates(const struct orders *orders, const struct order *order, char *lines)
{
	for (char *line; (line = strsep(&lines, "\n")) && *line;) {
		pid_t pid = (pid_t)strtol(line, &line, 10);
		struct resident *trainer = node_find(orders->node, pid);

		vec_for_each (member, &order->members) {
			if (trainer && member->pid == pid &&
			    member->start_ticks == trainer->start_ticks)
				trainer->launches_per_step = strtod(line, NULL);
		}
	}
}

/* `reply` is NULL if the errand has died. */
static void finish(struct orders *orders, size_t index, char *reply)
{
	struct order *order = &orders->list.items[index];
	struct stored *stored = store_adopt(orders->store, order->id);
	uint64_t now_ns = clock_now_ns();

	vec_for_each (member, &order->members) {
		struct resident *trainer = node_find(orders->node, member->pid);

		if (trainer && !order->is_dump)
			tempo_end_meter(&trainer->tempo, now_ns);
	}
	follow_dump(orders, order, stored);
	if (!stored) {
		order->failure = xstrdup(reply && *reply == ERRAND_FAILED
						 ? reply + 1
						 : "it was ended, or took too long");
		order->deadline_ns = now_ns + FAILURES_KEPT_NS;
		orders->failed[order->reason]++;
		log_warning("capture %s failed: %s", order->id, order->failure);
		return;
	}
	stored->is_public = orders->options->is_public;
	if (reply && *reply == ERRAND_STORED)
		note_rates(orders, order, reply + 1);
	orders->stored[order->reason]++;
	store_enforce_limits(orders->store);
	log_info("capture %s is stored", order->id);
	forget(orders, index);
}

void orders_poll(struct orders *orders)
{
	uint64_t now_ns = clock_now_ns();

	for (size_t i = orders->list.count; i-- > 0;) {
		struct order *order = &orders->list.items[i];
		cleanup_free char *reply = NULL;

		if (order->failure) {
			if (now_ns > order->deadline_ns || i + MAX_ORDERS < orders->list.count)
				forget(orders, i);
			continue;
		}
		if (order->is_interrupted)
			errand_interrupt(&order->child);
		if (now_ns > order->deadline_ns || child_has_ended(&order->child))
			kill(-order->child.pid, SIGKILL); /* whatever it has left */
		if (child_finish(&order->child, false, &reply, NULL) != -EAGAIN)
			finish(orders, i, reply);
	}
}

struct order *orders_find(const struct orders *orders, const char *id)
{
	vec_for_each (order, &orders->list) {
		if (strcmp(order->id, id) == 0)
			return order;
	}
	return NULL;
}
