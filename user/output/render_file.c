#include "output/render_file.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/util.h"
#include "output/sink.h"

/* Browsers hold no longer string than about 512 MB. */
#define LARGE_JSON_BYTES (400U << 20)

int render_into(const struct render_file *file, bool gzip, int (*write)(FILE *out, void *context),
		void *context)
{
	cleanup_free struct sink *sink = xcalloc(1, sizeof(*sink));
	int error = sink_open(sink, file->fd, gzip),
	    status = error ? 0 : write(sink->stream, context);

	if (!error)
		error = sink_close(sink);
	if (!error && file->is_oversized && ftruncate(file->fd, lseek(file->fd, 0, SEEK_CUR)))
		error = -errno;
	if (error)
		return log_error(error,
				 "cannot write %s: %s; free space, or use --gzip or another -o",
				 file->path, strerror(-error));
	if (sink->written > LARGE_JSON_BYTES && file->is_json)
		log_warning(
			"%s holds %" PRIu64
			" MB of JSON, which viewers may not open; --to perfetto suits large traces",
			file->path, sink->written >> 20);
	return status;
}
