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
	cleanup(names_free) struct names names = {0};
	cleanup(nester_deinit) struct nester nester = {0};
	cleanup_fd int scratch = io_open_scratch();
	cleanup(sorter_destroy) struct sorter *sorter = sorter_create(scratch, 256);
	struct op_stats stats;

	if (options_parse(&options, COMMAND_RECORD, argc - 1, argv + 1))
		return 1;
	read_spans(sorter, &names);
	op_stats_init(&stats, &names, options.table.top_level_only);
	for (struct span span; nester_next(&nester, sorter, &span) > 0;)
		op_stats_add(&stats, &span);
	op_stats_finish(&stats, options.table.sort_by);
	table_write(stdout, &stats, &options.table);
	op_stats_deinit(&stats);
	return 0;
}
