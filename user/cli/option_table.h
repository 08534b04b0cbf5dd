/* The options' names and types, which the command line and the config file share. */
#pragma once

#include <stdbool.h>

enum command {
	COMMAND_RECORD,
	COMMAND_DOCTOR,
	COMMAND_DUMP,
	COMMAND_PS,
	COMMAND_TOP,
	COMMAND_SERVE,
	COMMAND_REPORT, /* from here on they take files */
	COMMAND_DIFF,
	COMMAND_MERGE,
	COMMAND_CONVERT,
	COMMAND_COUNT,
};

extern const char *const COMMAND_NAMES[COMMAND_COUNT];

enum option_id {
	OPT_WAIT,
	OPT_WARMUP,
	OPT_ACTIVE,
	OPT_REPEAT,
	OPT_SKIP_FIRST,
	OPT_SKIP_FIRST_WAIT, /* the schedule ends here */
	OPT_PROFILE_ITERS,
	OPT_BY_EPOCH, /* and here what --duration replaces */
	OPT_PID,
	OPT_RANKS,
	OPT_WITHOUT_CHILDREN,
	OPT_CONFIG,
	OPT_DURATION,
	OPT_START_AT,
	OPT_STEP,
	OPT_PHASE,
	OPT_STEP_TIMEOUT,
	OPT_MAX_WINDOW,
	OPT_ACTIVITIES,
	OPT_RECORD_SHAPES,
	OPT_WITH_FLOPS,
	OPT_PROFILE_MEMORY,
	OPT_WITH_STACK,
	OPT_WITH_MODULES,
	OPT_ALL,
	OPT_ONLY_USED,
	OPT_ALL_OPERATORS,
	OPT_WITHOUT_WORKERS,
	OPT_ALL_WORKERS,
	OPT_INJECT,
	OPT_TO,
	OPT_OUTPUT_DIR,
	OPT_JSON_TRACE_PATH,
	OPT_NAME,
	OPT_WORKER_NAME,
	OPT_GZIP,
	OPT_WANDB,
	OPT_ON_TRACE_READY,
	OPT_SORT_BY,
	OPT_ROW_LIMIT,
	OPT_TOP_LEVEL,
	OPT_BY_SHAPE,
	OPT_BY_STACK,
	OPT_NAME_WIDTH,
	OPT_SHAPES_WIDTH,
	OPT_SOURCE_WIDTH,
	OPT_TIME_UNIT,
	OPT_HEADER,
	OPT_QUIET,
	OPT_UPROBES,
	OPT_VERBOSE,
	OPT_HELP,
	OPT_FORMAT, /* from here on record does not take them */
	OPT_LISTEN, /* and from here on only serve does */
	OPT_CAPTURE_LISTEN,
	OPT_TOKEN_FILE,
	OPT_CAPTURE_ALLOW,
	OPT_EXCLUDE_USER,
	OPT_EXCLUDE_CGROUP,
	OPT_BUDGET,
	OPT_SAMPLE_PERIOD,
	OPT_DUMP_AFTER,
	OPT_STACK_RATE,
	OPT_MAX_SIZE,
	OPT_MAX_AGE,
	OPT_MAX_DURATION,
	OPT_MAX_CAPTURES,
	OPT_UPLOAD,
	OPT_COUNT,
};

enum option_type {
	TAKES_NOTHING,
	TAKES_NUMBER,
	TAKES_TIME,
	TAKES_TEXT,
	TAKES_LIST,
};

struct option_spec {
	const char *name;
	enum option_type type;
	char letter;
	unsigned also; /* a bit for each command that takes it, beside record */
};

extern const struct option_spec OPTION_SPECS[OPT_COUNT];

/* `word` is "--name" or "-x", with any value cut off. Reports one that is unknown. */
int option_find(char *word, enum command command);
