#include "output/render.h"

#include "base/io.h"
#include "base/log.h"
#include "output/addenda.h"
#include "output/chrome.h"
#include "output/stack_formats.h"
#include "output/step_picture.h"

struct rendering {
	const struct render_options *options;
	const char *title;
	struct rendered *result;
	struct timeline *timeline;
	struct summary summary;
	struct flop_counter flops;
	struct op_stats operators;
	struct module_stats modules;
	struct call_tree tree;
	struct activity activity;
	struct step_picture picture;
	bool needs_tree, needs_pictures, has_read;
	int read_error;
	enum format format; /* that is being written */
};

static void rendering_free(struct rendering **rendering)
{
	step_picture_deinit(&(*rendering)->picture);
	activity_deinit(&(*rendering)->activity);
	call_tree_deinit(&(*rendering)->tree);
	module_stats_deinit(&(*rendering)->modules);
	op_stats_deinit(&(*rendering)->operators);
	flop_counter_deinit(&(*rendering)->flops);
	summary_deinit(&(*rendering)->summary);
	free(*rendering);
}

void rendered_free(struct rendered *rendered)
{
	report_deinit(&rendered->report);
	free(rendered->tables);
	free(rendered->pictures.step);
	free(rendered->pictures.flame_graph);
	*rendered = (struct rendered){0};
}

/* `chrome` may be NULL. */
static int read_spans(struct rendering *rendering, struct chrome *chrome)
{
	struct span span;
	int status = 0;

	rendering->has_read = true;
	while ((status = timeline_next(rendering->timeline, &span)) > 0) {
		struct work work = flop_counter_add(&rendering->flops, &span);

		op_stats_add(&rendering->operators, &span, work);
		activity_add(&rendering->activity, &span);
		if (rendering->timeline->modules.count)
			module_stats_add(&rendering->modules, &span);
		if (rendering->needs_tree)
			call_tree_add(&rendering->tree, &span);
		if (rendering->needs_pictures)
			step_picture_add(&rendering->picture, &span);
		if (chrome && !ferror_unlocked(chrome->events.batch.out))
			chrome_add(chrome, &span, work);
	}
	return rendering->read_error = status < 0 ? io_report_scratch(status) : 0;
}

static int read_spans_into_trace(FILE *out, void *context)
{
	struct rendering *rendering = context;
	const struct render_options *options = rendering->options;
	struct chrome chrome;

	chrome_begin(&chrome, out, rendering->timeline, &rendering->summary,
		     options->files[FORMAT_CHROME].path, options->host_name);

	int error = read_spans(rendering, &chrome);

	chrome_end(&chrome);
	return error;
}

static int write_format(FILE *out, void *context)
{
	const struct rendering *rendering = context;

	if (rendering->format == FORMAT_FOLDED)
		folded_write(out, &rendering->tree);
	else if (rendering->format == FORMAT_PPROF)
		pprof_write(out, &rendering->tree);
	else if (rendering->format == FORMAT_FLAMEGRAPH)
		flamegraph_write(out, &rendering->tree);
	else
		html_write(out, &rendering->result->report, 1, &rendering->result->pictures,
			   rendering->title);
	return 0;
}

static char *tables_of(const struct rendering *rendering)
{
	const struct recording *recording = rendering->timeline->recording;
	const struct table_options *table = &rendering->options->table;
	struct text_buffer buffer;
	FILE *text = text_buffer_open(&buffer);

	table_write(text, &rendering->operators, table);
	if (recording->content.with_flops &&
	    (!recording->is_from_file || rendering->result->report.details.shapes))
		addenda_write_flops(text, &rendering->operators);
	if (recording->content.profile_memory && !recording->is_from_file)
		addenda_write_peak(text, rendering->timeline);
	if (recording->content.with_modules)
		addenda_write_modules(text, &rendering->modules, table);
	return text_buffer_close(&buffer);
}

static void conclude(struct rendering *rendering)
{
	struct rendered *result = rendering->result;
	struct text_buffer buffer;

	op_stats_finish(&rendering->operators, rendering->options->table.sort_by);
	activity_finish(&rendering->activity);
	report_init(&result->report, &rendering->activity, &rendering->operators,
		    &rendering->summary);
	result->tables = tables_of(rendering);
	if (!rendering->needs_pictures)
		return;
	step_picture_write(text_buffer_open(&buffer), &rendering->picture);
	result->pictures.step = text_buffer_close(&buffer);
	flamegraph_write(text_buffer_open(&buffer), &rendering->tree);
	result->pictures.flame_graph = text_buffer_close(&buffer);
}

void render_format(struct rendered *rendered, const struct render_options *options,
		   enum format format, int (*write)(FILE *out, void *context), void *context)
{
	const struct render_file *file = &options->files[format];
	bool gzip = format == FORMAT_CHROME ? options->gzip : format == FORMAT_PPROF;

	if (!file->path || !render_into(file, gzip, write, context))
		return;
	rendered->failed_formats |= 1U << format;
	if (file->fd != STDOUT_FILENO && ftruncate(file->fd, 0))
		log_debug("cannot empty %s: %m", file->path);
}

int render_timeline(struct timeline *timeline, const struct render_options *options,
		    const char *title, struct rendered *ret)
{
	static const enum format AFTERWARDS[] = {FORMAT_FOLDED, FORMAT_PPROF, FORMAT_FLAMEGRAPH,
						 FORMAT_HTML};
	cleanup(rendering_free) struct rendering *rendering = xcalloc(1, sizeof(*rendering));
	const struct render_file *files = options->files;

	*rendering = (struct rendering){options, title, ret, timeline, .flops.timeline = timeline};
	rendering->needs_tree = rendering->needs_pictures =
		options->wants_pictures || files[FORMAT_HTML].path;
	for (size_t i = 0; i < ARRAY_SIZE(AFTERWARDS); i++)
		rendering->needs_tree |= files[AFTERWARDS[i]].path != NULL;
	summary_init(&rendering->summary, timeline);
	op_stats_init(&rendering->operators, timeline, options->table.grouping);
	module_stats_init(&rendering->modules, timeline);
	call_tree_init(&rendering->tree, timeline);
	activity_init(&rendering->activity, timeline);
	step_picture_init(&rendering->picture, timeline, rendering->summary.median_step_ns);

	render_format(ret, options, FORMAT_CHROME, read_spans_into_trace, rendering);
	if (rendering->has_read ? rendering->read_error : read_spans(rendering, NULL))
		return rendering->read_error;
	conclude(rendering);
	for (size_t i = 0; i < ARRAY_SIZE(AFTERWARDS); i++) {
		rendering->format = AFTERWARDS[i];
		render_format(ret, options, AFTERWARDS[i], write_format, rendering);
	}
	return 0;
}
