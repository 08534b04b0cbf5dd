/* The command line, checked and turned into each module's options. */
#pragma once

#include "capture/capture.h"
#include "cli/config.h"
#include "cli/serve_options.h"
#include "output/render.h"

#define EXIT_USAGE 2

enum report_format {
	REPORT_TEXT,
	REPORT_JSON,
	REPORT_CSV,
	REPORT_HTML
};

struct options {
	pid_list pids;
	VEC(struct dated_pid) starts; /* of those that were given as PID@TICKS */
	VEC(long) ranks;	      /* none: all */
	bool without_children;	      /* a pid means that very process, and not its ranks */
	char **command;		      /* or NULL; points into argv, like the strings below */
	struct capture_options capture;

	const char *output_dir, *json_trace_path, *worker_name, *name_template;
	const char *on_trace_ready;
	bool formats[FORMAT_COUNT];
	bool gzip, wandb;
	struct table_options table;
	bool quiet, verbose, help;

	VEC(const char *) paths; /* of the commands that read traces */
	const char *output_file; /* their -o, or NULL */
	enum report_format report_format;

	struct serve_options serve;

	const char *config_path;
	struct config config; /* the strings above may point into it too */
};

/* Parses the arguments after the command's name. Reports a failure. Needs a deinit either way. */
int options_parse(struct options *options, enum command command, int argc, char **argv);
void options_deinit(struct options *options);

/* Reports an option that does not suit so many trainers, as a launcher may turn out to have. */
int options_check_count(const struct options *options, size_t trainers);
