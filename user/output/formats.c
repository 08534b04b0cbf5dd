#include "output/formats.h"

#include <errno.h>
#include <inttypes.h>

#include "base/io.h"
#include "base/log.h"
#include "output/perfetto.h"
#include "output/screen.h"
#include "output/xspace.h"

struct second_format {
	enum format format;
	const struct render_file *chrome;
	const int *scratch;
};

int render_from_chrome(enum format format, int trace, const char *path, FILE *out,
		       const int scratch[2])
{
	return (format == FORMAT_XSPACE ? xspace_convert : perfetto_convert)(trace, path, out,
									     scratch);
}

static int write_second(FILE *out, void *context)
{
	const struct second_format *from = context;

	lseek(from->chrome->fd, 0, SEEK_SET);
	for (int i = 0; i < 2; i++) {
		if (ftruncate(from->scratch[i], 0) || lseek(from->scratch[i], 0, SEEK_SET))
			return io_report_scratch(-errno);
	}
	return render_from_chrome(from->format, from->chrome->fd, from->chrome->path, out,
				  from->scratch);
}

/* Chrome's format goes to a scratch file if it is wanted only for the sake of another. */
int render_recording(const struct recording *recording, const struct render_options *wanted,
		     const int scratch[RENDER_SCRATCH_FILES], struct rendered *ret, char **text)
{
	cleanup(timeline_deinit) struct timeline timeline;
	struct text_buffer buffer;
	cleanup_free char *title =
		xasprintf("pid %d, cycle %" PRIu64, recording->pid, recording->cycle + 1);
	struct render_options options = *wanted;
	struct render_file *chrome = &options.files[FORMAT_CHROME];
	int error = timeline_init(&timeline, recording, scratch[0]);

	if (error)
		return io_report_scratch(error);
	for (enum format format = 0; format < FORMAT_COUNT && !chrome->path; format++) {
		if (format_is_from_chrome(format) && options.files[format].path)
			*chrome = (struct render_file){.path = io_scratch_directory(),
						       .fd = scratch[1]};
	}
	if (render_timeline(&timeline, &options, title, ret))
		return -EIO;
	for (enum format format = 0; format < FORMAT_COUNT; format++) {
		if (!format_is_from_chrome(format) || !options.files[format].path)
			continue;
		if (ret->failed_formats & 1U << FORMAT_CHROME)
			ret->failed_formats |= 1U << format;
		else
			render_format(ret, &options, format, write_second,
				      &(struct second_format){format, chrome, scratch + 2});
	}
	vec_for_each (warning, &ret->report.summary.warnings)
		log_warning("pid %d: %s", recording->pid, *warning);

	FILE *out = text_buffer_open(&buffer);

	if (!options.quiet) {
		fputs(ret->tables, out);
		screen_write(out, &ret->report, title);
	}
	*text = text_buffer_close(&buffer);
	return 0;
}
