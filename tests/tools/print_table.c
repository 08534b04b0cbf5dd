/* print_table OPTIONS...: the table for the spans on stdin, each a line "tid begin_ns end_ns name".
 */
#include "base/io.h"
#include "cli/options.h"
#include "timeline/nester.h"

static void read_spans(struct sorter *sorter, struct names *names)
{
	char line[2048];

	while (fgets(line, sizeof(line), stdin)) {
		struct span span = {.kind = SPAN_OPERATOR};
		char *rest = line;

		span.tid = (uint32_t)strtoul(rest, &rest, 10);
		span.begin_ns = strtoull(rest, &rest, 10);
		span.end_ns = strtoull(rest, &rest, 10);
		span.name = names_add(names, rest + 1, strcspn(rest + 1, "\n"));
		if (starts_with(rest + 1, "ProfilerStep#"))
			span.kind = SPAN_STEP;
		sorter_add(sorter, &span);
	}
}

int main(int argc, char **argv)
{
	cleanup(options_deinit) struct options options;
	const struct recording recording = {0};
	cleanup_fd int scratch = io_open_scratch();
	cleanup(timeline_deinit) struct timeline timeline = {
		.recording = &recording, .sorter = sorter_create(scratch, 256, NULL)};
	struct op_stats stats;

	if (options_parse(&options, COMMAND_RECORD, argc - 1, argv + 1))
		return 1;
	timeline.steps_name = names_add(&timeline.names, "ProfilerStep*", strlen("ProfilerStep*"));
	read_spans(timeline.sorter, &timeline.names);
	op_stats_init(&stats, &timeline, options.table.grouping);
	for (struct span span; timeline_next(&timeline, &span) > 0;)
		op_stats_add(&stats, &span, (struct work){0});
	op_stats_finish(&stats, options.table.sort_by);
	table_write(stdout, &stats, &options.table);
	op_stats_deinit(&stats);
	return 0;
}
