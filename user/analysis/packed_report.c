#include "analysis/packed_report.h"

#define MAX_TEXT_BYTES (1U << 20)
#define MAX_ITEMS (1U << 24)

/* One list of members serves both directions. */
struct packing {
	FILE *stream;
	bool is_reading, has_failed;
};

static void pass_bytes(struct packing *packing, void *bytes, size_t size)
{
	if (packing->is_reading)
		packing->has_failed |= fread(bytes, 1, size, packing->stream) != size;
	else
		fwrite(bytes, 1, size, packing->stream);
}

#define pass(packing, member) pass_bytes(packing, &(member), sizeof(member))

/* Its size comes first: with the NUL, or 0 for NULL. */
static void pass_text(struct packing *packing, char **text)
{
	size_t size = *text ? min_u64(strlen(*text) + 1, MAX_TEXT_BYTES) : 0;

	pass(packing, size);
	packing->has_failed |= size > MAX_TEXT_BYTES;
	if (!size || packing->has_failed)
		return;
	if (packing->is_reading)
		*text = xcalloc(size, 1);
	pass_bytes(packing, *text, size - 1);
}

/* When reading, it gives the list that many zeroed items. */
#define pass_length(packing, list)                                                                 \
	do {                                                                                       \
		size_t length = pass_count(packing, (list)->count);                                \
		while ((list)->count < length)                                                     \
			memset(vec_extend(list), 0, sizeof(*(list)->items));                       \
	} while (0)

static size_t pass_count(struct packing *packing, size_t count)
{
	pass(packing, count);
	packing->has_failed |= count > MAX_ITEMS;
	return packing->has_failed ? 0 : count;
}

static void pass_finding(struct packing *packing, struct finding *finding)
{
	pass(packing, finding->cause);
	pass(packing, finding->cost_ns);
	pass(packing, finding->bytes);
	pass_text(packing, &finding->line);
	pass_text(packing, &finding->detail);
	packing->has_failed |= (unsigned)finding->cause >= CAUSE_COUNT || !finding->detail;
}

static void pass_report(struct packing *packing, struct report *report)
{
	pass(packing, report->pid);
	pass(packing, report->rank);
	pass(packing, report->world_size);
	pass(packing, report->from_agent);
	pass(packing, report->summary.whole_steps);
	pass(packing, report->summary.median_step_ns);
	pass(packing, report->mean_step_ns);
	pass(packing, report->parts_ns);
	pass(packing, report->gpu_compute_ns);
	pass(packing, report->unexplained_ns);
	pass_text(packing, &report->host_name);
	pass_text(packing, &report->unexplained_line);
	for (int part = 0; part < PART_COUNT; part++)
		pass_text(packing, &report->part_lines[part]);
	pass_length(packing, &report->steps); /* only their number matters */
	pass_length(packing, &report->findings);
	vec_for_each (finding, &report->findings)
		pass_finding(packing, finding);
	pass_length(packing, &report->collectives);
	vec_for_each (collective, &report->collectives)
		pass(packing, *collective);
}

void report_pack(FILE *out, const struct report *report)
{
	struct report copy = *report;

	pass_report(&(struct packing){.stream = out}, &copy);
}

bool report_unpack(FILE *in, struct report *ret)
{
	struct packing packing = {in, .is_reading = true};

	*ret = (struct report){0};
	pass_report(&packing, ret);
	return !packing.has_failed && ret->host_name;
}
