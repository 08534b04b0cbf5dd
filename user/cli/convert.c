/* `profbpf convert`: a saved trace in another format. */
#include <errno.h>

#include "base/io.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/result.h"
#include "output/formats.h"
#include "output/rewrite.h"
#include "output/traces.h"
#include "timeline/file/trace_file.h"

static enum format format_of(const struct options *options)
{
	enum format format = 0;

	while (!options->formats[format])
		format++;
	return format;
}

static int write_other(enum format format, int trace, const char *path, FILE *out)
{
	cleanup_fd int first = io_open_scratch(), second = first < 0 ? first : io_open_scratch();

	return second < 0 ? second
			  : render_from_chrome(format, trace, path, out, (int[]){first, second});
}

static int write_events(FILE *out, void *context)
{
	const struct options *options = context;
	const char *path = options->paths.items[0];
	cleanup_fd int trace = trace_file_open(path);

	if (trace < 0)
		return trace;

	int status = options->formats[FORMAT_CHROME]
			     ? rewrite_trace(trace, path, out)
			     : write_other(format_of(options), trace, path, out);

	if (status == TRACE_IS_CUT)
		log_warning("%s: " CUT_TRACE_WARNING, path);
	return status < 0 ? status : 0;
}

static int convert(const struct render_file *file, void *context)
{
	const struct options *options = context;
	struct render_options rendering = {.table = options->table};
	cleanup(traces_deinit) struct traces traces = {0};

	if (options->formats[FORMAT_CHROME] || format_is_from_chrome(format_of(options)))
		return render_into(
			&(struct render_file){.path = file->path,
					      .fd = file->fd,
					      .is_json = options->formats[FORMAT_CHROME]},
			ends_with(file->path, ".gz"), write_events, context);
	rendering.files[format_of(options)] = *file;
	return traces_add(&traces, options->paths.items[0], &rendering, true);
}

int command_convert(struct options *options)
{
	if (traces_is_directory(options->paths.items[0]))
		return log_error(EXIT_FAILURE,
				 "%s is a directory; convert takes one trace, and merge makes one "
				 "of several",
				 options->paths.items[0]);
	return result_write(options, convert, options);
}
