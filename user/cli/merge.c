/* `profbpf merge`: the ranks of a job in one trace, on one clock. */
#include <errno.h>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/result.h"
#include "output/rewrite.h"
#include "output/traces.h"

typedef VEC(struct merged_rank) merged_ranks;

static int write_merged(FILE *out, void *context)
{
	const merged_ranks *ranks = context;

	return rewrite_ranks(ranks->items, ranks->count, out);
}

static void tell_offset(FILE *out, const struct merged_rank *rank, long first, bool by_steps)
{
	if (rank->offset.is_same_host)
		fprintf(out, "rank %ld: its clock is rank %ld's, as they ran on one host\n",
			rank->rank, first);
	else if (rank->offset.matches)
		fprintf(out,
			"rank %ld: its clock is %+.3f ms from rank %ld's, by %zu collectives%s\n",
			rank->rank, (double)rank->offset.offset_ns / 1e6, first,
			rank->offset.matches,
			by_steps ? ", if their profilers began at the same step" : "");
	else
		log_warning("rank %ld shares no numbered collective or step with rank %ld, so the "
			    "offset of its clock is not known, and its times are left as they are",
			    rank->rank, first);
}

static int merge(const struct render_file *file, void *context)
{
	const struct options *options = context;
	cleanup(traces_deinit) struct traces traces = {.output = options->output_file};
	merged_ranks ranks = {0};

	vec_for_each (path, &options->paths) {
		if (traces_add(&traces, *path, &(struct render_options){.table = options->table},
			       false))
			return -EINVAL;
	}
	for (size_t i = 0; i < traces.reports.count; i++) {
		const struct report *report = &traces.reports.items[i];

		if (i && report->rank >= 0 && report->rank == report[-1].rank) {
			vec_free(&ranks);
			return log_error(
				-EINVAL, "%s and %s are both of rank %ld; give one trace for each",
				traces.paths.items[i - 1], traces.paths.items[i], report->rank);
		}
		vec_push(&ranks, (struct merged_rank){traces.paths.items[i],
						      report->rank < 0 ? (long)i : report->rank,
						      report->base_ns,
						      ranks_offset(traces.reports.items, report),
						      &report->summary});
	}
	traces_warn_if_apart(&traces);
	for (size_t i = 1; i < ranks.count; i++) {
		tell_offset(file->fd == STDOUT_FILENO ? stderr : stdout, &ranks.items[i],
			    ranks.items->rank, traces.reports.items->is_foreign);
		if (llabs(ranks.items[i].offset.offset_ns / 2) >
		    (int64_t)(traces.reports.items->window_ns / 2))
			log_warning("that is longer than the trace: are they of the same job?");
	}

	int error = render_into(
		&(struct render_file){.path = file->path, .fd = file->fd, .is_json = true},
		ends_with(file->path, ".gz"), write_merged, &ranks);

	vec_free(&ranks);
	return error;
}

int command_merge(struct options *options)
{
	return result_write(options, merge, options);
}
