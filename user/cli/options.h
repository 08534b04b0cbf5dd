/* The command line, checked and turned into each module's options. */
#pragma once

#include "capture/capture.h"
#include "output/render.h"

#define EXIT_USAGE 2

struct options {
	pid_list pids;
	char **command; /* or NULL; points into argv, like the strings below */
	struct capture_options capture;

	const char *output_dir, *json_trace_path, *worker_name;
	bool formats[FORMAT_COUNT];
	bool gzip;
	struct table_options table;
	bool quiet, verbose, help;
};

enum command {
	COMMAND_RECORD,
	COMMAND_DOCTOR,
};

/* Parses the arguments after the command's name. Reports a failure. Needs a deinit either way. */
int options_parse(struct options *options, enum command command, int argc, char **argv);
void options_deinit(struct options *options);
