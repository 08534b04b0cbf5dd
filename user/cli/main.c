#include <fcntl.h>
#include <sys/prctl.h>

#include "base/log.h"
#include "base/version.h"
#include "cli/commands.h"

/* Otherwise a file that we open could become stdout, and be written over with the table. */
static void fill_standard_descriptors(void)
{
	int fd;

	do
		fd = open("/dev/null", O_RDWR);
	while (fd >= 0 && fd <= STDERR_FILENO);
	fd_close(&fd);
}

static int run(enum command command, int argc, char **argv)
{
	static int (*const COMMANDS[COMMAND_COUNT])(struct options *) = {
		command_record, command_doctor, command_dump, command_ps,    command_top,
		command_serve,	command_report, command_diff, command_merge, command_convert};
	cleanup(options_deinit) struct options options;

	if (options_parse(&options, command, argc, argv))
		return EXIT_USAGE;
	if (options.help)
		return command_help(command);
	log_set_level(options.verbose ? LOG_DEBUG : options.quiet ? LOG_NOTICE : LOG_INFO);
	return COMMANDS[command](&options);
}

int main(int argc, char **argv)
{
	const char *first = argc > 1 ? argv[1] : "-";

	fill_standard_descriptors();
	prctl(PR_SET_NAME, "profbpf"); /* by which the scheduler's probes know our threads */
	if (strcmp(first, "--version") == 0 || strcmp(first, "-V") == 0)
		return puts("profbpf " PROFBPF_VERSION) < 0;
	if (strcmp(first, "help") == 0)
		return command_help(COMMAND_RECORD);
	for (int command = 0; command < COMMAND_COUNT; command++) {
		if (strcmp(first, COMMAND_NAMES[command]) == 0)
			return run(command, argc - 2, argv + 2);
	}
	if (first[0] == '-')
		return run(COMMAND_RECORD, argc - 1, argv + 1);
	return log_error(EXIT_USAGE,
			 "unknown command '%s'; use --pid PID, record, report, diff, merge, "
			 "convert, dump, ps, top, serve or doctor, or see --help",
			 first);
}
