#include "cli/saver.h"

#include <errno.h>
#include <inttypes.h>

#include "base/console.h"
#include "base/io.h"
#include "base/log.h"
#include "base/text.h"
#include "output/render.h"

struct request {
	const struct recording *recording;
	struct render_options options;
	int scratch, trace;
};

int destination_open(struct destination *destination, const struct options *options,
		     const struct user *owner)
{
	const char *path = options->json_trace_path, *slash = path ? strrchr(path, '/') : NULL;
	cleanup_free char *dir = slash ? xasprintf("%.*s", (int)(slash - path + 1), path)
				       : xstrdup(options->output_dir);

	*destination =
		(struct destination){.options = options, .fixed_name = slash ? slash + 1 : path};
	gethostname(destination->host, sizeof(destination->host) - 1);
	for (char *separator; (separator = strchr(destination->host, '/'));)
		*separator = '_';

	int error = outdir_open(&destination->dir, dir, owner);

	return !error && path ? outdir_check_name(&destination->dir, destination->fixed_name)
			      : error;
}

void destination_close(struct destination *destination)
{
	outdir_close(&destination->dir);
}

/* As torch.profiler.tensorboard_trace_handler names its files. */
static char *name_for(const struct destination *destination, const struct recording *recording)
{
	const struct options *options = destination->options;

	if (destination->fixed_name)
		return xstrdup(destination->fixed_name);

	cleanup_free char *worker = options->worker_name
					    ? xstrdup(options->worker_name)
					    : xasprintf("%s_%d", destination->host, recording->pid);

	return xasprintf("%s.%" PRIu64 ".pt.trace.json%s", worker, clock_wall_ns(),
			 options->gzip ? ".gz" : "");
}

static int render_in_child(void *context, int reply)
{
	const struct request *request = context;
	FILE *text = fdopen(reply, "w");

	if (!text)
		return log_error(-errno, "cannot hand over the table: %m");

	int error = render_recording(request->recording, &request->options, request->scratch,
				     request->trace, text);

	fclose(text);
	return error;
}

static void forget(struct saver *saver)
{
	outfile_discard(&saver->file, &saver->destination->dir);
	free(saver->name);
	saver->name = NULL;
}

int saver_start(struct saver *saver, const struct destination *destination,
		const struct recording *recording)
{
	const struct options *options = destination->options;
	cleanup_fd int scratch = io_open_scratch();
	int error = scratch < 0 ? scratch : outfile_create(&saver->file, &destination->dir);

	if (error)
		return error;
	saver->destination = destination;
	saver->name = name_for(destination, recording);

	cleanup_free char *path = outdir_path_of(&destination->dir, saver->name);
	struct request request = {
		.recording = recording,
		.options = {path, destination->host, options->gzip, options->quiet, options->table},
		.scratch = scratch,
		.trace = saver->file.fd,
	};
	const int keep[] = {recording->spool, scratch, saver->file.fd};

	error = child_start(&saver->child, &(struct child_job){
						   .run = render_in_child,
						   .context = &request,
						   .keep = keep,
						   .keep_count = ARRAY_SIZE(keep),
						   .task = "writing the trace",
					   });
	if (error)
		forget(saver);
	return error;
}

int saver_poll(struct saver *saver)
{
	const struct destination *destination = saver->destination;
	cleanup_free char *text = NULL;
	int error = child_finish(&saver->child, false, &text, NULL);

	if (error == -EAGAIN)
		return error;
	if (!error)
		error = outfile_commit(&saver->file, &destination->dir, saver->name);
	if (!error) {
		cleanup_free char *path = outdir_path_of(&destination->dir, saver->name);
		cleanup_free char *printable = text_printable(path, strlen(path));
		cleanup_free char *result = xasprintf(
			"%s%s%s\n", text, destination->options->quiet ? "" : "Trace: ", printable);

		log_clear_status();
		console_write(STDOUT_FILENO, result);
	}
	forget(saver);
	return error;
}
