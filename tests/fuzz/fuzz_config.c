/* A config file, as far as the options that it gives. */
#include "cli/options.h"
#include "fuzz.h"

FUZZ()
{
	cleanup_fd int config = file_of(data, size);
	cleanup(options_deinit) struct options options;
	char path[FD_PATH_SIZE], pid[] = "--pid=1", option[] = "--config";

	io_fd_path(config, path);
	options_parse(&options, COMMAND_RECORD, 3, (char *[]){pid, option, path, NULL});
	return 0;
}
