#include "analysis/ranks.h"

#include "analysis/findings.h"
#include "base/clock.h"

#define NO_MATCH SIZE_MAX
/* How far apart the ranks may finish one collective. */
#define AGREEMENT_NS (5 * NS_PER_MS)

static size_t count_in_step(const struct report *report, size_t from, uint64_t step)
{
	size_t end = from;

	while (end < report->collectives.count && report->collectives.items[end].step == step)
		end++;
	return end - from;
}

static uint64_t step_end_ns(const struct report *report, size_t from)
{
	return report->collectives
		.items[from + count_in_step(report, from, report->collectives.items[from].step) - 1]
		.end_ns;
}

/* The median of those differences, which must be some, and how far most of them lie from it. */
static int64_t typical(const uint64_t *differences, size_t count, uint64_t *spread_ns)
{
	const uint64_t bias = UINT64_C(1) << 63; /* so that they sort as unsigned */
	cleanup_free uint64_t *biased = xcalloc(count, sizeof(*biased));

	for (size_t i = 0; i < count; i++)
		biased[i] = differences[i] + bias;
	*spread_ns = percentile(biased, count, 75) - percentile(biased, count, 25);
	return (int64_t)(percentile(biased, count, 50) - bias);
}

/* NULL if there is none, or if two process groups have used that number. */
static const struct collective_end *find_number(const struct report *report, uint64_t number)
{
	const struct collective_end *found = NULL;
	size_t count = 0;

	vec_for_each (end, &report->numbered_collectives) {
		count += end->number == number;
		found = end->number == number ? end : found;
	}
	return count == 1 ? found : NULL;
}

/* Differences that do not agree are of other collectives, which only share their numbers. */
static struct rank_offset offset_by_numbers(const struct report *first, const struct report *other)
{
	uint64_t differences[MAX_COLLECTIVE_ENDS], spread_ns = 0;
	size_t count = 0;

	vec_for_each (end, &first->numbered_collectives) {
		const struct collective_end *its = find_number(other, end->number);

		if (its && find_number(first, end->number))
			differences[count++] = its->time_ns - end->time_ns;
	}

	int64_t offset_ns = count ? typical(differences, count, &spread_ns) : 0;

	if (spread_ns > max_u64(AGREEMENT_NS, first->summary.median_step_ns / 4))
		return (struct rank_offset){0};
	return (struct rank_offset){offset_ns, false, count};
}

static bool share_a_host(const struct report *first, const struct report *other)
{
	return *first->host_name && strcmp(first->host_name, other->host_name) == 0;
}

/*
 * Moves `*cursor` to the other's collectives of the same step, if it has them. torch.profiler's
 * numbers are the job's. Ours count from an attach, which each node has its own of, so the step is
 * the one that ends within half a step of ours, on a clock that is `offset_ns` ahead.
 */
static bool find_step(const struct report *first, size_t at, const struct report *other,
		      int64_t offset_ns, size_t *cursor)
{
	uint64_t step = first->collectives.items[at].step,
		 end_ns = step_end_ns(first, at) + (uint64_t)offset_ns,
		 slack_ns = first->summary.median_step_ns / 2;
	bool by_number = (first->is_foreign && other->is_foreign) || !step;

	if (!step && first->steps.count)
		return false;
	while (*cursor < other->collectives.count) {
		uint64_t its_step = other->collectives.items[*cursor].step,
			 its_end_ns = step_end_ns(other, *cursor);

		if (by_number ? its_step >= step : its_step && its_end_ns + slack_ns >= end_ns)
			return by_number ? its_step == step : its_end_ns <= end_ns + slack_ns;
		*cursor += count_in_step(other, *cursor, its_step);
	}
	return false;
}

/*
 * For each of the first's collectives, the other's: by their order within a step that has as many
 * on both. Without steps, all are in one. The caller frees it.
 */
static size_t *match(const struct report *first, const struct report *other)
{
	size_t count = first->collectives.count, *matches = xcalloc(count, sizeof(*matches));
	int64_t offset_ns =
		share_a_host(first, other) ? 0 : offset_by_numbers(first, other).offset_ns;

	for (size_t at = 0, cursor = 0, own; at < count; at += own) {
		own = count_in_step(first, at, first->collectives.items[at].step);

		bool agree =
			find_step(first, at, other, offset_ns, &cursor) &&
			count_in_step(other, cursor, other->collectives.items[cursor].step) == own;

		for (size_t i = 0; i < own; i++)
			matches[at + i] = agree ? cursor + i : NO_MATCH;
		cursor += agree ? own : 0;
	}
	return matches;
}

/* By the collectives that match() pairs. */
static struct rank_offset offset_by_steps(const struct report *first, const struct report *other,
					  uint64_t *spread_ns)
{
	cleanup_free size_t *matches = match(first, other);
	cleanup_free uint64_t *differences =
		xcalloc(first->collectives.count, sizeof(*differences));
	size_t count = 0;

	*spread_ns = 0;
	for (size_t i = 0; i < first->collectives.count; i++) {
		if (matches[i] != NO_MATCH)
			differences[count++] = other->collectives.items[matches[i]].end_ns -
					       first->collectives.items[i].end_ns;
	}
	return (struct rank_offset){count ? typical(differences, count, spread_ns) : 0, false,
				    count};
}

struct rank_offset ranks_offset(const struct report *first, const struct report *other)
{
	uint64_t spread_ns;

	if (share_a_host(first, other))
		return (struct rank_offset){.is_same_host = true};
	if (first->is_foreign && other->is_foreign)
		return offset_by_steps(first, other, &spread_ns);
	return offset_by_numbers(first, other);
}

/*
 * Where the offset is not known, steps are paired by the clocks, which may pair one with its
 * neighbour. If the pairs all end equally far apart, they are right, or the steps are so alike that
 * it makes no difference.
 */
static bool can_compare(const struct report *first, const struct report *other)
{
	struct rank_offset known = ranks_offset(first, other);
	uint64_t spread_ns;

	if (known.is_same_host || known.matches)
		return true;
	if (first->numbered_collectives.count && other->numbered_collectives.count)
		return false;
	return !offset_by_steps(first, other, &spread_ns).matches ||
	       spread_ns <= max_u64(AGREEMENT_NS, first->summary.median_step_ns / 20);
}

/* Adds what each rank spent beyond the quickest. Returns in how many steps that was. */
static size_t add_waits(const struct report *reports, size_t count, uint64_t *waits_ns)
{
	size_t total = reports->collectives.count, steps = 0;
	cleanup_free size_t **matches = xcalloc(count, sizeof(*matches));
	cleanup_free uint64_t *took_ns = xcalloc(count, sizeof(*took_ns));
	uint64_t latest_step = UINT64_MAX;

	for (size_t rank = 0; rank < count; rank++)
		matches[rank] = match(reports, &reports[rank]);
	for (size_t i = 0; i < total; i++) {
		size_t rank = 0;

		for (; rank < count && matches[rank][i] != NO_MATCH; rank++)
			took_ns[rank] = reports[rank].collectives.items[matches[rank][i]].own_ns;
		if (rank < count)
			continue;

		uint64_t least_ns = percentile(took_ns, count, 0);

		for (rank = 0; rank < count; rank++)
			waits_ns[rank] += took_ns[rank] - least_ns;
		steps += reports->collectives.items[i].step != latest_step;
		latest_step = reports->collectives.items[i].step;
	}
	for (size_t rank = 0; rank < count; rank++)
		free(matches[rank]);
	return steps;
}

static double as_ms(uint64_t ns)
{
	return (double)ns / 1e6;
}

static enum part slowest_part(const struct report *slow, const struct report *quick)
{
	enum part most = PART_OTHER;

	for (enum part part = 0; part < PART_COUNT; part++) {
		if (part != PART_COMMUNICATION &&
		    slow->parts_ns[part] + quick->parts_ns[most] >
			    slow->parts_ns[most] + quick->parts_ns[part])
			most = part;
	}
	return most;
}

/* Says where it is slower only if that explains enough. Returns its line, or NULL. */
static const char *blame(FILE *out, const struct report *slow, const struct report *waiting,
			 uint64_t cost_ns)
{
	enum part part = slowest_part(slow, waiting);
	const char *line = slow->part_lines[part];

	fprintf(out, "rank %ld arrives last", slow->rank);
	if (slow->gpu_compute_ns >= waiting->gpu_compute_ns + cost_ns / 2) {
		fprintf(out, ", as its GPU computes %.1f ms longer",
			as_ms(slow->gpu_compute_ns - waiting->gpu_compute_ns));
		return NULL;
	}
	if (slow->parts_ns[part] < waiting->parts_ns[part] + cost_ns / 4)
		return NULL;
	fprintf(out, ", mostly by its time in '%s'%s%s", part_name(part), line ? " at " : "",
		line ? line : "");
	return line;
}

/* What a rank loses in collectives in each step. A share that is not notable is 0. */
struct shares {
	uint64_t behind_ns; /* for the rank that waits least */
	uint64_t turns_ns;  /* what even that one waits */
	uint64_t transfer_ns;
};

static uint64_t if_notable(const struct report *report, uint64_t cost_ns)
{
	return findings_is_notable(report, CAUSE_STRAGGLER, cost_ns) ? cost_ns : 0;
}

static struct finding *own_finding(const struct report *report)
{
	vec_for_each (finding, &report->findings) {
		if (finding->cause == CAUSE_STRAGGLER)
			return finding;
	}
	return NULL;
}

static struct shares shares_of(const struct report *report, uint64_t waited_ns, uint64_t least_ns)
{
	uint64_t lost_ns = own_finding(report) ? own_finding(report)->cost_ns : 0;

	return (struct shares){if_notable(report, waited_ns - least_ns),
			       if_notable(report, min_u64(least_ns, lost_ns)),
			       if_notable(report, lost_ns - min_u64(lost_ns, waited_ns))};
}

static const char *or_others(const struct report *report, size_t count)
{
	return report->world_size == (long)count ? "" : ", or another of the job's ranks";
}

static void explain(struct report *report, const struct report *slow, struct shares shares,
		    size_t count)
{
	struct finding finding = {CAUSE_STRAGGLER, .cost_ns = shares.behind_ns + shares.turns_ns +
							      shares.transfer_ns};
	struct text_buffer buffer;

	if (!finding.cost_ns) {
		findings_replace(report, finding);
		return;
	}

	FILE *out = text_buffer_open(&buffer);
	const char *line = shares.behind_ns ? blame(out, slow, report, shares.behind_ns) : NULL;

	if (shares.turns_ns)
		fprintf(out,
			"%s%.1f ms come of ranks taking turns to be last, as with batches of "
			"uneven size",
			ftell(out) ? "; " : "", as_ms(shares.turns_ns));
	if (shares.transfer_ns)
		fprintf(out, "%s%.1f ms are the transfer itself%s", ftell(out) ? "; " : "",
			as_ms(shares.transfer_ns), or_others(report, count));
	finding.line = line ? xstrdup(line) : NULL;
	finding.detail = text_buffer_close(&buffer);
	findings_replace(report, finding);
}

static void acquit(const struct report *report, size_t count)
{
	struct finding *finding = own_finding(report);

	if (!finding)
		return;
	free(finding->detail);
	finding->detail =
		xasprintf("none of these %zu ranks is late, so it is the transfer itself%s", count,
			  or_others(report, count));
}

void ranks_find_straggler(struct report *reports, size_t count)
{
	cleanup_free uint64_t *waits_ns = xcalloc(count, sizeof(*waits_ns));
	cleanup_free struct shares *shares = xcalloc(count, sizeof(*shares));
	bool any_is_late = false;
	size_t slow = 0;

	for (size_t i = 0; i < count; i++) {
		if (reports[i].rank < 0 || (i && reports[i].rank == reports[i - 1].rank))
			return;
		if (!reports->is_foreign && !reports[i].is_foreign &&
		    reports[i].from_agent != reports->from_agent) {
			vec_push(&reports->summary.not_measured,
				 xstrdup("which rank is late: some were recorded by the agent, and "
					 "probes slow the others more"));
			return;
		}
		if (!can_compare(reports, &reports[i])) {
			vec_push(&reports->summary.not_measured,
				 xasprintf("which rank is late: rank %ld's steps cannot be paired "
					   "with rank %ld's",
					   reports[i].rank, reports->rank));
			return;
		}
	}

	size_t steps = count > 1 ? add_waits(reports, count, waits_ns) : 0;

	if (!steps)
		return;
	for (size_t i = 0; i < count; i++)
		slow = waits_ns[i] < waits_ns[slow] ? i : slow;
	for (size_t i = 0; i < count; i++) {
		shares[i] = shares_of(&reports[i], waits_ns[i] / steps, waits_ns[slow] / steps);
		any_is_late |= shares[i].behind_ns || shares[i].turns_ns;
	}
	for (size_t i = 0; i < count; i++) {
		if (any_is_late)
			explain(&reports[i], &reports[slow], shares[i], count);
		else
			acquit(&reports[i], count);
	}
}
