/* `profbpf report`: says from saved traces why the steps were slow. */
#include "analysis/ranks.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/result.h"
#include "output/report_data.h"
#include "output/screen.h"
#include "output/traces.h"

struct reporting {
	const struct options *options;
	struct traces traces;
};

static int write_report(FILE *out, void *context)
{
	const struct reporting *reporting = context;
	const struct traces *traces = &reporting->traces;
	const struct report *reports = traces->reports.items;
	const char *title = basename(traces->paths.items[0]);
	size_t count = traces->reports.count;

	switch (reporting->options->report_format) {
	case REPORT_TEXT:
		fputs(reporting->options->quiet ? "" : traces->first.tables, out);
		screen_write(out, reports, title);
		if (count > 1)
			screen_write_ranks(out, reports, count);
		break;
	case REPORT_JSON:
		report_write_json(out, reports, count);
		break;
	case REPORT_CSV:
		report_write_csv(out, reports, count);
		break;
	case REPORT_HTML:
		html_write(out, reports, count, &traces->first.pictures, title);
	}
	return 0;
}

static void warn_of_missing(const struct content *asked, const struct report_details *held,
			    const char *path)
{
	if (asked->record_shapes && !held->shapes)
		log_warning("%s has no shapes to count FLOPs from or group by; record with "
			    "--record-shapes",
			    path);
	if (asked->profile_memory && !held->memory)
		log_warning("%s has no memory to sort by; record with --profile-memory", path);
	if (asked->with_stack && !held->stacks)
		log_warning("%s has no stacks on its operators to group by; record with "
			    "--with-stack",
			    path);
}

static int report(const struct render_file *file, void *context)
{
	struct reporting *reporting = context;
	const struct options *options = reporting->options;
	const struct render_options rendering = {
		.wants_pictures = options->report_format == REPORT_HTML, .table = options->table};
	bool with_flops =
		options->capture.content.with_flops || options->report_format != REPORT_TEXT;

	vec_for_each (path, &options->paths) {
		int error = traces_add(&reporting->traces, *path, &rendering, with_flops);

		if (error)
			return error;
	}
	warn_of_missing(&options->capture.content, &reporting->traces.reports.items->details,
			reporting->traces.paths.items[0]);
	traces_warn_if_apart(&reporting->traces);
	ranks_find_straggler(reporting->traces.reports.items, reporting->traces.reports.count);
	return render_into(file, false, write_report, reporting);
}

int command_report(struct options *options)
{
	struct reporting reporting = {options, {.output = options->output_file}};
	int status = result_write(options, report, &reporting);

	traces_deinit(&reporting.traces);
	return status;
}
