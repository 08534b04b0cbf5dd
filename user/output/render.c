#include "output/render.h"

#include "base/io.h"
#include "base/log.h"
#include "output/addenda.h"
#include "output/chrome.h"
#include "output/screen.h"
#include "output/sink.h"
#include "output/stack_formats.h"

struct rendering {
	const struct render_options *options;
	struct timeline timeline;
	struct summary summary;
	struct flop_counter flops;
	struct op_stats operators;
	struct module_stats modules;
	struct call_tree tree;
	struct sink sink;
};

static void rendering_free(struct rendering **rendering)
{
	call_tree_deinit(&(*rendering)->tree);
	module_stats_deinit(&(*rendering)->modules);
	op_stats_deinit(&(*rendering)->operators);
	flop_counter_deinit(&(*rendering)->flops);
	summary_deinit(&(*rendering)->summary);
	timeline_deinit(&(*rendering)->timeline);
	free(*rendering);
}

static int report_scratch(int error)
{
	return log_error(
		error,
		"cannot sort the recording in %s: %s; set TMPDIR to a directory with more room",
		io_scratch_directory(), strerror(-error));
}

static int report_file(const struct render_file *file, int error)
{
	return log_error(error, "cannot write %s: %s; free space, or use --gzip or another -o",
			 file->path, strerror(-error));
}

/* `chrome` may be NULL. */
static int read_spans(struct rendering *rendering, struct chrome *chrome)
{
	const struct render_file *files = rendering->options->files;
	bool needs_tree = files[FORMAT_FOLDED].path || files[FORMAT_PPROF].path ||
			  files[FORMAT_FLAMEGRAPH].path;
	struct span span;
	int status = 0;

	while (!rendering->sink.error &&
	       (status = timeline_next(&rendering->timeline, &span)) > 0) {
		struct work work = flop_counter_add(&rendering->flops, &span);

		op_stats_add(&rendering->operators, &span, work);
		module_stats_add(&rendering->modules, &span);
		if (needs_tree)
			call_tree_add(&rendering->tree, &span);
		if (chrome)
			chrome_add(chrome, &span, work);
	}
	return status < 0 ? report_scratch(status) : 0;
}

static int read_spans_into_trace(struct rendering *rendering)
{
	const struct render_options *options = rendering->options;
	const struct render_file *file = &options->files[FORMAT_CHROME];
	int error = sink_open(&rendering->sink, file->fd, options->gzip);
	struct chrome chrome;

	if (error)
		return report_file(file, error);
	chrome_begin(&chrome, rendering->sink.stream, &rendering->timeline, &rendering->summary,
		     file->path, options->host_name);

	int status = read_spans(rendering, &chrome);

	chrome_end(&chrome);
	error = sink_close(&rendering->sink);
	return error ? report_file(file, error) : status;
}

static int write_tree(struct rendering *rendering, enum format format,
		      void (*write)(FILE *, const struct call_tree *))
{
	const struct render_file *file = &rendering->options->files[format];

	if (!file->path)
		return 0;

	int error = sink_open(&rendering->sink, file->fd, format == FORMAT_PPROF);

	if (!error) {
		write(rendering->sink.stream, &rendering->tree);
		error = sink_close(&rendering->sink);
	}
	return error ? report_file(file, error) : 0;
}

static void write_text(struct rendering *rendering, FILE *text)
{
	const struct content *content = &rendering->timeline.recording->content;
	const struct table_options *table = &rendering->options->table;

	op_stats_finish(&rendering->operators, table->sort_by);
	screen_write_summary(text, &rendering->timeline, &rendering->summary);
	table_write(text, &rendering->operators, table);
	if (content->with_flops)
		addenda_write_flops(text, &rendering->operators);
	if (content->profile_memory)
		addenda_write_peak(text, &rendering->timeline);
	if (content->with_modules)
		addenda_write_modules(text, &rendering->modules, table);
}

int render_recording(const struct recording *recording, const struct render_options *options,
		     int scratch, FILE *text)
{
	cleanup(rendering_free) struct rendering *rendering = xcalloc(1, sizeof(*rendering));
	const struct timeline *timeline = &rendering->timeline;
	int error = timeline_init(&rendering->timeline, recording, scratch);

	if (error)
		return report_scratch(error);
	rendering->options = options;
	rendering->flops.timeline = timeline;
	summary_init(&rendering->summary, timeline);
	op_stats_init(&rendering->operators, timeline, options->table.grouping);
	module_stats_init(&rendering->modules, timeline);
	call_tree_init(&rendering->tree, timeline);

	error = options->files[FORMAT_CHROME].path ? read_spans_into_trace(rendering)
						   : read_spans(rendering, NULL);
	if (!error)
		error = write_tree(rendering, FORMAT_FOLDED, folded_write);
	if (!error)
		error = write_tree(rendering, FORMAT_PPROF, pprof_write);
	if (!error)
		error = write_tree(rendering, FORMAT_FLAMEGRAPH, flamegraph_write);
	if (error)
		return error;
	vec_for_each (warning, &rendering->summary.warnings)
		log_warning("pid %d: %s", recording->pid, *warning);
	if (!options->quiet)
		write_text(rendering, text);
	return 0;
}
