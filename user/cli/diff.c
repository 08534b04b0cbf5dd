/* `profbpf diff`: ranks what changed between two traces. */
#include <errno.h>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/result.h"
#include "output/changes.h"
#include "output/traces.h"

struct comparing {
	const struct options *options;
	struct difference difference;
};

static int write_difference(FILE *out, void *context)
{
	const struct comparing *comparing = context;

	if (comparing->options->report_format == REPORT_JSON)
		changes_write_json(out, &comparing->difference);
	else
		changes_write_text(out, &comparing->difference,
				   comparing->options->table.row_limit);
	return 0;
}

static char *recorded_by(const struct report *report)
{
	const struct report_details *details = &report->details;

	return xasprintf("%s%s%s%s",
			 report->is_foreign   ? "torch.profiler"
			 : report->from_agent ? "the agent"
					      : "probes",
			 details->shapes ? ", with shapes" : "",
			 details->memory ? ", with memory" : "",
			 details->stacks || details->python_calls ? ", with Python's calls" : "");
}

static void warn_if_unlike(const struct report *before, const struct report *after)
{
	cleanup_free char *first = recorded_by(before), *second = recorded_by(after);

	if (strcmp(first, second) != 0)
		log_warning(
			"the traces were recorded differently (before: %s; after: %s), so a change "
			"may lie in what recording saw or cost",
			first, second);
}

static int compare(const struct render_file *file, void *context)
{
	struct comparing comparing = {.options = context};
	const struct render_options rendering = {.table = comparing.options->table};
	cleanup(traces_deinit) struct traces before = {.output = comparing.options->output_file},
					     after = before;
	const char *const *paths = comparing.options->paths.items;

	if (traces_add(&before, paths[0], &rendering, false) ||
	    traces_add(&after, paths[1], &rendering, false))
		return -EINVAL;
	if (before.reports.count > 1 || after.reports.count > 1)
		log_info("comparing the lowest ranks: %s and %s", before.paths.items[0],
			 after.paths.items[0]);
	if (!before.reports.items->summary.whole_steps || !after.reports.items->summary.whole_steps)
		log_warning("a trace with no steps counts as one step, whatever its length");
	warn_if_unlike(before.reports.items, after.reports.items);
	difference_init(&comparing.difference, before.reports.items, after.reports.items);

	int error = render_into(file, false, write_difference, &comparing);

	difference_deinit(&comparing.difference);
	return error;
}

int command_diff(struct options *options)
{
	return result_write(options, compare, options);
}
