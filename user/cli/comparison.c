#include "cli/comparison.h"

#include <errno.h>

#include "analysis/packed_report.h"
#include "analysis/ranks.h"
#include "base/console.h"
#include "base/log.h"
#include "output/screen.h"
#include "output/traces.h"

struct comparison {
	const struct targets *targets;
	const struct cohort *cohort;
};

static int compare_by_rank(const void *a, const void *b)
{
	return COMPARE(((const struct report *)a)->rank, ((const struct report *)b)->rank);
}

static int compare_in_child(void *context, int reply)
{
	const struct comparison *comparison = context;
	cleanup(traces_deinit) struct traces traces = {0};
	cleanup_file FILE *out = fdopen(reply, "w");

	vec_for_each (target, &comparison->targets->list) {
		const struct saver *saver = &target->saver;

		if (target->cohort != comparison->cohort || !saver->report_size)
			continue;

		cleanup_file FILE *in = fmemopen(saver->report, saver->report_size, "r");

		vec_push(&traces.reports, (struct report){0});
		if (!in || !report_unpack(in, vec_last(&traces.reports)))
			return log_error(-EIO,
					 "cannot compare the ranks: pid %d's report is damaged",
					 target->job.pid);
	}
	if (!out || traces.reports.count < 2)
		return 0;
	qsort(traces.reports.items, traces.reports.count, sizeof(struct report), compare_by_rank);
	ranks_find_straggler(traces.reports.items, traces.reports.count);
	fputs("Across the ranks:\n", out);
	screen_write_ranks(out, traces.reports.items, traces.reports.count);
	vec_for_each (line, &traces.reports.items->summary.not_measured)
		fprintf(out, "Not measured: %s\n", *line);
	return 0;
}

void comparison_print(const struct targets *targets, const struct cohort *cohort)
{
	struct child_job job = {.run = compare_in_child,
				.context = &(struct comparison){targets, cohort},
				.task = "comparing the ranks"};
	cleanup_free char *text = NULL;
	struct child child;

	if (!child_start(&child, &job) && !child_finish(&child, true, &text, NULL))
		console_write(STDOUT_FILENO, text);
}
