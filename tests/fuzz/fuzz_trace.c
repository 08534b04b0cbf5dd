/* A trace file, through `report` and `convert` in every format. */
#include "analysis/ranks.h"
#include "fuzz.h"
#include "output/report_data.h"
#include "output/rewrite.h"
#include "output/screen.h"
#include "output/traces.h"

static void report(const char *path, FILE *out)
{
	struct render_options options = {.wants_pictures = true,
					 .table = {.sort_by = SORT_DEFAULT, .row_limit = -1}};
	cleanup(traces_deinit) struct traces traces = {0};

	for (int format = FORMAT_FOLDED; format <= FORMAT_FLAMEGRAPH; format++)
		options.files[format] = (struct render_file){.path = "nowhere", .fd = fileno(out)};
	if (traces_add(&traces, path, &options, true))
		return;
	screen_write(out, traces.reports.items, path);
	report_write_json(out, traces.reports.items, 1);
	report_write_csv(out, traces.reports.items, 1);
	html_write(out, traces.reports.items, 1, &traces.first.pictures, path);
}

static void convert(enum format format, int trace, FILE *out)
{
	cleanup_fd int first = empty_file(), second = empty_file();

	lseek(trace, 0, SEEK_SET);
	if (format == FORMAT_CHROME)
		rewrite_trace(trace, "trace", out);
	else
		render_from_chrome(format, trace, "trace", out, (int[]){first, second});
}

FUZZ()
{
	cleanup_fd int trace = file_of(data, size);
	cleanup_file FILE *out = fopen("/dev/null", "we");
	char path[FD_PATH_SIZE];

	report(io_fd_path(trace, path), out);
	convert(FORMAT_CHROME, trace, out);
	convert(FORMAT_PERFETTO, trace, out);
	convert(FORMAT_XSPACE, trace, out);
	return 0;
}
