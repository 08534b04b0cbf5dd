#include "cli/saver.h"

#include <errno.h>
#include <inttypes.h>

#include "analysis/packed_report.h"
#include "base/console.h"
#include "base/io.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/file_names.h"
#include "output/formats.h"
#include "output/xspace.h"

struct request {
	const struct recording *recording;
	struct render_options options;
	int scratch[RENDER_SCRATCH_FILES];
};

static const struct {
	const char *extension, *title;
} FORMATS[FORMAT_COUNT] = {
	[FORMAT_CHROME] = {".pt.trace.json", "Trace"},
	[FORMAT_FOLDED] = {".folded", "Folded stacks"},
	[FORMAT_PPROF] = {".pb.gz", "pprof profile"},
	[FORMAT_FLAMEGRAPH] = {".svg", "Flame graph"},
	[FORMAT_PERFETTO] = {".pftrace", "Perfetto trace"},
	[FORMAT_HTML] = {".html", "Report"},
	[FORMAT_XSPACE] = {XSPACE_EXTENSION, "XSpace"},
};

/* As torch.profiler's step_num when its handler runs. */
static uint64_t step_after(const struct recording *recording)
{
	uint64_t number = 0;

	vec_for_each (step, &recording->steps)
		number = step->is_aside ? number : step->number + 1;
	return number;
}

/* A trace is named as by torch.profiler.tensorboard_trace_handler, and the rest after it. */
static char *name_for(const struct saver *saver, const struct recording *recording,
		      uint64_t time_ns, enum format format)
{
	const struct destination *destination = saver->destination;
	const struct options *options = destination->options;
	bool is_trace = format == FORMAT_CHROME;
	pid_t pid = recording->pid;

	if (destination->fixed_name)
		return xasprintf("%s%s", destination->fixed_name,
				 is_trace ? "" : FORMATS[format].extension);
	if (options->name_template) {
		cleanup_free char *name = file_names_expand(
			options->name_template,
			&(struct name_facts){destination->host, saver->job, step_after(recording),
					     recording->cycle + 1, time_ns});
		bool lacks_gz = options->gzip && !ends_with(name, ".gz");

		return xasprintf("%s%s", name,
				 is_trace ? (lacks_gz ? ".gz" : "") : FORMATS[format].extension);
	}

	cleanup_free char *worker = options->worker_name
					    ? xstrdup(options->worker_name)
					    : xasprintf("%s_%d", destination->host, pid);

	return xasprintf("%s.%" PRIu64 "%s%s", worker, time_ns, FORMATS[format].extension,
			 is_trace && options->gzip ? ".gz" : "");
}

/* The child's reply is this, the text with a NUL, and then the packed report. */
struct reply_head {
	unsigned failed_formats;
};

static int render_in_child(void *context, int reply)
{
	const struct request *request = context;
	cleanup(rendered_free) struct rendered rendered = {0};
	cleanup_file FILE *out = fdopen(reply, "w");
	cleanup_free char *text = NULL;

	if (!out)
		return log_error(-errno, "cannot hand over the table: %m");
	if (render_recording(request->recording, &request->options, request->scratch, &rendered,
			     &text))
		return -EIO;
	fwrite(&(struct reply_head){rendered.failed_formats}, sizeof(struct reply_head), 1, out);
	fwrite(text, strlen(text) + 1, 1, out);
	if (!request->options.quiet)
		report_pack(out, &rendered.report);
	return 0;
}

static void forget(struct saver *saver)
{
	for (int format = 0; format < FORMAT_COUNT; format++) {
		struct saved_file *saved = &saver->files[format];

		if (saved->name)
			outfile_discard(&saved->file, &saver->destination->dir);
		free(saved->name);
		free(saved->path);
		*saved = (struct saved_file){0};
	}
}

/* A file that cannot be made takes neither the others nor the table with it. */
static void create_files(struct saver *saver, const struct recording *recording)
{
	const struct destination *destination = saver->destination;
	uint64_t time_ns = clock_wall_ns();

	for (int format = 0; format < FORMAT_COUNT; format++) {
		struct saved_file *saved = &saver->files[format];

		if (!destination->options->formats[format])
			continue;

		saved->is_oversized = format == FORMAT_CHROME &&
				      head_start_take(&saver->head_start, &saved->file);

		int error =
			saved->is_oversized ? 0 : outfile_create(&saved->file, &destination->dir);

		if (error) {
			saver->error = error;
			continue;
		}
		saved->name = name_for(saver, recording, time_ns, format);
		saved->path = outdir_path_of(&destination->dir, saved->name);
	}
}

static int start_child(struct saver *saver, const struct recording *recording)
{
	const struct options *options = saver->destination->options;
	struct request request = {
		.recording = recording,
		.options = {.host_name = saver->destination->host,
			    .gzip = options->gzip,
			    .quiet = options->quiet,
			    .table = options->table},
	};
	int keep[RENDER_SCRATCH_FILES + RECORDING_DESCRIPTORS + FORMAT_COUNT], error = 0;
	struct child_job job = {.run = render_in_child,
				.context = &request,
				.keep = keep,
				.keep_count = recording_descriptors(recording, keep),
				.gives_way = true,
				.defers_messages = true,
				.task = "writing the trace"};

	for (int i = 0; i < RENDER_SCRATCH_FILES; i++) {
		keep[job.keep_count++] = request.scratch[i] = error ? error : io_open_scratch();
		error = request.scratch[i] < 0 ? request.scratch[i] : 0;
	}
	for (int format = 0; format < FORMAT_COUNT; format++) {
		const struct saved_file *saved = &saver->files[format];

		request.options.files[format] = (struct render_file){
			saved->path, saved->file.fd, format == FORMAT_CHROME, saved->is_oversized};
		if (saved->path)
			keep[job.keep_count++] = saved->file.fd;
	}
	if (!error)
		error = child_start(&saver->child, &job);
	for (int i = 0; i < RENDER_SCRATCH_FILES; i++)
		fd_close(&request.scratch[i]);
	return error;
}

void saver_deinit(struct saver *saver)
{
	head_start_deinit(&saver->head_start);
	free(saver->report);
}

void saver_expect(struct saver *saver, struct backlog backlog)
{
	head_start_poll(&saver->head_start, saver->destination, backlog);
}

int saver_start(struct saver *saver, const struct recording *recording)
{
	saver->error = 0;
	create_files(saver, recording);

	int error = start_child(saver, recording);
	if (error)
		forget(saver);
	return error;
}

static bool is_taken(const struct saver *saver, const char *name)
{
	return outdir_has(&saver->destination->dir, name) ||
	       names_find(&saver->courier->uploads, name, strlen(name)) != NAME_NONE;
}

static const char *suffixes_of(const char *name, enum format format)
{
	const char *last = format == FORMAT_CHROME ? ".gz" : FORMATS[format].extension;
	const char *found = strstr(name, FORMATS[FORMAT_CHROME].extension);

	found = found ? found : strstr(name, ".json");
	return found ? found : strchr(name, '\0') - (ends_with(name, last) ? strlen(last) : 0);
}

/* A template may give several cycles, ranks or runs one name. A number goes before its suffixes. */
static void avoid_overwriting(struct saver *saver, enum format format)
{
	struct saved_file *saved = &saver->files[format];
	cleanup_free char *wanted = xstrdup(saved->name);
	const char *suffixes = suffixes_of(wanted, format);

	for (int number = 1; is_taken(saver, saved->name); number++) {
		free(saved->name);
		saved->name =
			xasprintf("%.*s.%d%s", (int)(suffixes - wanted), wanted, number, suffixes);
	}
	if (strcmp(wanted, saved->name) == 0)
		return;
	log_warning("%s exists already, so this one is %s",
		    saver->destination->upload.url ? wanted : saved->path, saved->name);
	free(saved->path);
	saved->path = outdir_path_of(&saver->destination->dir, saved->name);
}

static int commit(struct saver *saver, enum format format)
{
	const struct destination *destination = saver->destination;
	struct saved_file *saved = &saver->files[format];
	bool quiet = destination->options->quiet;

	if (!destination->fixed_name)
		avoid_overwriting(saver, format);

	int error = outfile_commit(&saved->file, &destination->dir, saved->name);
	cleanup_free char *path = text_printable(saved->path, strlen(saved->path));
	cleanup_free char *line =
		xasprintf("%s%s%s\n", quiet ? "" : FORMATS[format].title, quiet ? "" : ": ", path);

	if (error)
		return error;
	if (!destination->upload.url)
		console_write(STDOUT_FILENO, line);
	courier_add(saver->courier, destination, saved->name);
	return 0;
}

static int finish(struct saver *saver, const char *reply, size_t size)
{
	const char *text = reply + sizeof(struct reply_head);
	struct reply_head head;

	if (size <= sizeof(head) || strlen(text) >= size - sizeof(head))
		return log_error(-EIO, "writing the trace failed: its table was cut short");
	memcpy(&head, reply, sizeof(head));
	log_clear_status();
	console_write(STDOUT_FILENO, text);
	free(saver->report);
	saver->report_size = size - sizeof(head) - strlen(text) - 1;
	saver->report = memcpy(xcalloc(saver->report_size + 1, 1), strchr(text, '\0') + 1,
			       saver->report_size);
	for (int format = 0; format < FORMAT_COUNT; format++) {
		if (saver->files[format].name &&
		    (head.failed_formats & 1U << format || commit(saver, format)))
			saver->error = -EIO;
	}
	return saver->error;
}

int saver_poll(struct saver *saver)
{
	cleanup_free char *reply = NULL;
	size_t size = 0;
	int error = child_finish(&saver->child, false, &reply, &size);

	if (error == -EAGAIN)
		return error;
	if (!error)
		error = finish(saver, reply, size);
	forget(saver);
	return error;
}
