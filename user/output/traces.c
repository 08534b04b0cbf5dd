#include "output/traces.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>

#include "analysis/ranks.h"
#include "base/io.h"
#include "base/log.h"
#include "timeline/file/saved_trace.h"
#include "timeline/file/trace_file.h"

#define MAX_TRACES 4096

void traces_deinit(struct traces *traces)
{
	vec_for_each (report, &traces->reports)
		report_deinit(report);
	vec_free(&traces->reports);
	messages_free(&traces->paths);
	rendered_free(&traces->first);
}

static int read_trace(const char *path, const struct render_options *options, bool with_flops,
		      struct rendered *ret)
{
	cleanup(saved_trace_close) struct saved_trace trace;
	int error = saved_trace_open(&trace, path);

	if (error)
		return error;
	trace.recording->content.with_flops |= with_flops;
	error = render_timeline(&trace.timeline, options, basename(path), ret);
	vec_for_each (warning, &ret->report.summary.warnings)
		log_warning("%s: %s", path, *warning);
	return ret->failed_formats ? -EIO : error;
}

/* Takes over what was rendered. */
static void insert(struct traces *traces, const char *path, struct rendered *rendered)
{
	size_t at = traces->reports.count;

	vec_push(&traces->reports, rendered->report);
	vec_push(&traces->paths, NULL);
	for (; at && traces->reports.items[at - 1].rank > rendered->report.rank; at--) {
		traces->reports.items[at] = traces->reports.items[at - 1];
		traces->paths.items[at] = traces->paths.items[at - 1];
	}
	traces->reports.items[at] = rendered->report;
	traces->paths.items[at] = xstrdup(path);
	rendered->report = (struct report){0};
	if (at)
		return;
	rendered_free(&traces->first);
	traces->first = *rendered;
	*rendered = (struct rendered){0};
}

/* Returns false if a later one of that rank is there already. */
static bool make_room(struct traces *traces, const struct report *report)
{
	for (size_t i = 0; i < traces->reports.count; i++) {
		struct report *other = &traces->reports.items[i];

		if (other->rank != report->rank)
			continue;
		traces->has_dropped_peer |= report->rank < 0 && other->pid != report->pid;
		if (other->wall_begin_ns > report->wall_begin_ns)
			return false;
		report_deinit(other);
		free(traces->paths.items[i]);
		vec_remove(&traces->reports, i);
		vec_remove(&traces->paths, i);
		break;
	}
	return true;
}

static int is_json(const struct dirent *entry)
{
	return entry->d_name[0] != '.' &&
	       (ends_with(entry->d_name, ".json") || ends_with(entry->d_name, ".json.gz"));
}

static int add_if_latest(struct traces *traces, const char *path,
			 const struct render_options *options, bool with_flops)
{
	cleanup(rendered_free) struct rendered rendered = {0};
	int error = read_trace(path, options, with_flops, &rendered);

	if (error)
		return error;
	if (io_is_same_file(path, traces->output))
		return log_error(-EINVAL, "-o would replace %s, which is one of the traces", path);
	if (make_room(traces, &rendered.report))
		insert(traces, path, &rendered);
	return 0;
}

static int add_directory(struct traces *traces, const char *dir,
			 const struct render_options *options, bool with_flops)
{
	cleanup_free struct dirent **entries = NULL;
	int count = scandir(dir, &entries, is_json, versionsort), read = 0, error = 0;
	size_t before = traces->reports.count;

	traces->has_dropped_peer = false;
	if (count <= 0 || count > MAX_TRACES)
		error = count < 0 ? log_error(-errno, "cannot read %s: %m", dir)
				  : log_error(-ENOENT, "%s holds %s .json or .json.gz files", dir,
					      count ? "over 4,096" : "no");
	for (int i = 0; i < count; free(entries[i++])) {
		cleanup_free char *path = xasprintf("%s%s%s", dir, ends_with(dir, "/") ? "" : "/",
						    entries[i]->d_name);
		int status = error ? error : add_if_latest(traces, path, options, with_flops);

		read += !status;
		error = status == ERROR_OTHER_JSON ? 0 : status;
	}
	if (error || !read)
		return error ? error : log_error(-ENOENT, "%s holds no trace to read", dir);
	if (read < count)
		log_info("going on with the other files in %s", dir);
	if (traces->has_dropped_peer)
		log_warning(
			"%s holds traces of several processes with no rank, and only the latest "
			"is used; name the files to read them all",
			dir);
	else if (traces->reports.count < before + (size_t)read)
		log_info("%s holds %d traces; the latest of each rank is used", dir, read);
	return 0;
}

void traces_warn_if_apart(const struct traces *traces)
{
	const struct report *first = traces->reports.items;

	vec_for_each (other, &traces->reports) {
		uint64_t begin_ns = max_u64(first->wall_begin_ns, other->wall_begin_ns);

		if (first->rank < 0 || other->rank == first->rank ||
		    (begin_ns - first->wall_begin_ns <= first->window_ns &&
		     begin_ns - other->wall_begin_ns <= other->window_ns))
			continue;
		log_warning("the traces of ranks %ld and %ld do not overlap in time: they are of "
			    "different captures%s",
			    first->rank, other->rank,
			    ranks_offset(first, other).is_same_host ? ""
								    : ", or the clocks differ");
		return;
	}
}

bool traces_is_directory(const char *path)
{
	struct stat status;

	return !stat(path, &status) && S_ISDIR(status.st_mode);
}

int traces_add(struct traces *traces, const char *path, const struct render_options *options,
	       bool with_flops)
{
	cleanup(rendered_free) struct rendered rendered = {0};

	if (traces_is_directory(path))
		return add_directory(traces, path, options, with_flops);

	int error = read_trace(path, options, with_flops, &rendered);

	if (!error)
		insert(traces, path, &rendered);
	return error;
}
