/*
 * empty_probes PID [OFFSET...]: the floor for what probes cost. Puts a BPF program that does
 * nothing on those sites in libtorch, or else on the operators'. It prints the nanoseconds that
 * this took, and takes the program off again when its input ends.
 */
#include <inttypes.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "capture/probe_set.h"
#include "capture/uprobe_multi.h"
#include "target/site_finder.h"

static int hold_probes(const struct probe_set_options *options)
{
	cleanup(probe_set_destroy) struct probe_set *set = probe_set_create(options);
	eventfd_t changes;

	probe_set_want(set, true);
	while (!probe_set_poll(set) && probe_set_is_changing(set))
		eventfd_read(options->wake, &changes);
	if (probe_set_has_failed(set))
		return 1;
	printf("%" PRIu64 "\n", probe_set_state(set)->placing_took_ns);
	fflush(stdout);
	while (getchar() != EOF)
		continue;
	return 0;
}

static int find_sites(const struct library *torch, char **offsets, struct sites *ret)
{
	struct child finder;

	for (; *offsets; offsets++)
		vec_push(&ret->list, (struct site){.offset = strtoull(*offsets, NULL, 10)});
	return !ret->list.count &&
	       (site_finder_start(&finder, torch, (struct site_query){.kind = QUERY_OPERATORS}) ||
		site_finder_finish(&finder, true, ret));
}

int main(int argc, char **argv)
{
	struct process process;
	struct library torch;
	cleanup(sites_free) struct sites sites = {0};
	struct probe_set_options options = {.name = "empty",
					    .plan = {.process = &process, .library = &torch},
					    .wake = eventfd(0, 0)};

	if (argc < 2 || process_open(&process, (pid_t)strtol(argv[1], NULL, 10)) ||
	    process_open_library(&process, LIBTORCH, &torch))
		return log_error(1, "usage: empty_probes PID [OFFSET...], with a trainer's pid");
	if (kernel_choose_uprobes(&options.method) || find_sites(&torch, argv + 2, &sites))
		return 1;
	options.program = uprobe_load_empty_program(options.method == UPROBES_MULTI);
	options.plan.guard = memory_guard_create(&process, false);
	options.plan.sites = sites.list.items;
	options.plan.count = sites.list.count;
	return hold_probes(&options);
}
