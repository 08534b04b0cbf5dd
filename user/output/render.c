#include "output/render.h"

#include "base/io.h"
#include "base/log.h"
#include "output/chrome.h"
#include "output/screen.h"
#include "output/sink.h"

static int report_scratch(int error)
{
	return log_error(
		error,
		"cannot sort the recording in %s: %s; set TMPDIR to a directory with more room",
		io_scratch_directory(), strerror(-error));
}

static int write_trace(struct timeline *timeline, const struct summary *summary,
		       struct op_stats *stats, const struct render_options *options, int trace)
{
	cleanup_free struct sink *sink = xcalloc(1, sizeof(*sink));
	int error = sink_open(sink, trace, options->gzip), status = 0;

	if (!error) {
		struct chrome chrome;
		struct span span;

		chrome_begin(&chrome, sink->stream, timeline, summary, options->trace_name,
			     options->host_name);
		while (!sink->error && (status = timeline_next(timeline, &span)) > 0) {
			chrome_add(&chrome, &span);
			op_stats_add(stats, &span);
		}
		chrome_end(&chrome);
		error = sink_close(sink);
	}
	if (error)
		return log_error(error,
				 "cannot write %s: %s; free space, or use --gzip or another -o",
				 options->trace_name, strerror(-error));
	return status < 0 ? report_scratch(status) : 0;
}

int render_recording(const struct recording *recording, const struct render_options *options,
		     int scratch, int trace, FILE *text)
{
	cleanup(timeline_deinit) struct timeline timeline;
	int error = timeline_init(&timeline, recording, scratch);

	if (error)
		return report_scratch(error);

	cleanup(summary_deinit) struct summary summary;
	cleanup(op_stats_deinit) struct op_stats stats;

	summary_init(&summary, &timeline);
	op_stats_init(&stats, &timeline.names, options->table.top_level_only);
	error = write_trace(&timeline, &summary, &stats, options, trace);
	if (error)
		return error;
	vec_for_each (warning, &summary.warnings)
		log_warning("pid %d: %s", recording->pid, *warning);
	if (!options->quiet) {
		op_stats_finish(&stats, options->table.sort_by);
		screen_write_summary(text, &timeline, &summary);
		table_write(text, &stats, &options->table);
	}
	return 0;
}
