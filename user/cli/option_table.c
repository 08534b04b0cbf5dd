#include "cli/option_table.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "cli/values.h"

#define FOR(command) (1U << COMMAND_##command)
#define FOR_ALL (~0U)
#define FOR_NODE (FOR(PS) | FOR(TOP) | FOR(SERVE))
#define OF_SERVE(option)                                                                           \
	{                                                                                          \
		option, TAKES_TEXT, .also = FOR(SERVE)                                             \
	}

const char *const COMMAND_NAMES[COMMAND_COUNT] = {"record", "doctor", "dump", "ps",    "top",
						  "serve",  "report", "diff", "merge", "convert"};

const struct option_spec OPTION_SPECS[OPT_COUNT] = {
	[OPT_WAIT] = {.name = "wait", .type = TAKES_NUMBER},
	[OPT_WARMUP] = {.name = "warmup", .type = TAKES_NUMBER},
	[OPT_ACTIVE] = {.name = "active", .type = TAKES_NUMBER},
	[OPT_REPEAT] = {.name = "repeat", .type = TAKES_NUMBER},
	[OPT_SKIP_FIRST] = {.name = "skip-first", .type = TAKES_NUMBER},
	[OPT_SKIP_FIRST_WAIT] = {.name = "skip-first-wait"},
	[OPT_PROFILE_ITERS] = {.name = "profile-iters", .type = TAKES_NUMBER},
	[OPT_BY_EPOCH] = {.name = "by-epoch"},
	[OPT_PID] = {.name = "pid",
		     .type = TAKES_LIST,
		     .letter = 'p',
		     .also = FOR(DOCTOR) | FOR(DUMP) | FOR_NODE},
	[OPT_RANKS] = {.name = "ranks", .type = TAKES_LIST, .also = FOR(DUMP)},
	[OPT_WITHOUT_CHILDREN] = {.name = "without-children", .also = FOR(DUMP)},
	[OPT_CONFIG] = {.name = "config", .type = TAKES_TEXT},
	[OPT_DURATION] = {.name = "duration", .type = TAKES_TIME, .also = FOR_NODE},
	[OPT_START_AT] = {.name = "start-at", .type = TAKES_TIME},
	[OPT_STEP] = {.name = "step", .type = TAKES_TEXT},
	[OPT_PHASE] = {.name = "phase", .type = TAKES_TEXT},
	[OPT_STEP_TIMEOUT] = {.name = "step-timeout", .type = TAKES_TIME},
	[OPT_MAX_WINDOW] = {.name = "max-window", .type = TAKES_TEXT},
	[OPT_ACTIVITIES] = {.name = "activities", .type = TAKES_LIST, .also = FOR(SERVE)},
	[OPT_RECORD_SHAPES] = {.name = "record-shapes", .also = FOR(SERVE)},
	[OPT_WITH_FLOPS] = {.name = "with-flops", .also = FOR(REPORT) | FOR(SERVE)},
	[OPT_PROFILE_MEMORY] = {.name = "profile-memory", .also = FOR(SERVE)},
	[OPT_WITH_STACK] = {.name = "with-stack", .also = FOR(SERVE)},
	[OPT_WITH_MODULES] = {.name = "with-modules", .also = FOR(SERVE)},
	[OPT_ALL] = {.name = "all", .also = FOR(SERVE)},
	[OPT_ONLY_USED] = {.name = "only-used-operators", .also = FOR(SERVE)},
	[OPT_ALL_OPERATORS] = {.name = "all-operators"},
	[OPT_WITHOUT_WORKERS] = {.name = "without-workers", .also = FOR(SERVE)},
	[OPT_ALL_WORKERS] = {.name = "all-workers"},
	[OPT_INJECT] = {.name = "inject", .type = TAKES_TEXT, .also = FOR(SERVE)},
	[OPT_TO] = {.name = "to", .type = TAKES_LIST, .also = FOR(CONVERT)},
	[OPT_OUTPUT_DIR] = {.name = "output-dir",
			    .type = TAKES_TEXT,
			    .letter = 'o',
			    .also = FOR(REPORT) | FOR(DIFF) | FOR(MERGE) | FOR(CONVERT) |
				    FOR(SERVE)},
	[OPT_JSON_TRACE_PATH] = {.name = "json-trace-path", .type = TAKES_TEXT},
	[OPT_NAME] = {.name = "name", .type = TAKES_TEXT},
	[OPT_WORKER_NAME] = {.name = "worker-name", .type = TAKES_TEXT},
	[OPT_GZIP] = {.name = "gzip"},
	[OPT_WANDB] = {.name = "wandb"},
	[OPT_ON_TRACE_READY] = {.name = "on-trace-ready", .type = TAKES_TEXT},
	[OPT_SORT_BY] = {.name = "sort-by", .type = TAKES_TEXT, .also = FOR(REPORT)},
	[OPT_ROW_LIMIT] = {.name = "row-limit",
			   .type = TAKES_NUMBER,
			   .also = FOR(REPORT) | FOR(DIFF)},
	[OPT_TOP_LEVEL] = {.name = "top-level-events-only", .also = FOR(REPORT)},
	[OPT_BY_SHAPE] = {.name = "group-by-input-shape", .also = FOR(REPORT)},
	[OPT_BY_STACK] = {.name = "group-by-stack-n", .type = TAKES_NUMBER, .also = FOR(REPORT)},
	[OPT_NAME_WIDTH] = {.name = "max-name-column-width",
			    .type = TAKES_NUMBER,
			    .also = FOR(REPORT)},
	[OPT_SHAPES_WIDTH] = {.name = "max-shapes-column-width",
			      .type = TAKES_NUMBER,
			      .also = FOR(REPORT)},
	[OPT_SOURCE_WIDTH] = {.name = "max-src-column-width",
			      .type = TAKES_NUMBER,
			      .also = FOR(REPORT)},
	[OPT_TIME_UNIT] = {.name = "time-unit", .type = TAKES_TEXT, .also = FOR(REPORT)},
	[OPT_HEADER] = {.name = "header", .type = TAKES_TEXT, .also = FOR(REPORT)},
	[OPT_QUIET] = {.name = "quiet", .letter = 'q', .also = FOR_ALL},
	[OPT_UPROBES] = {.name = "uprobes", .type = TAKES_TEXT, .also = FOR(DOCTOR) | FOR_NODE},
	[OPT_VERBOSE] = {.name = "verbose", .letter = 'v', .also = FOR_ALL},
	[OPT_HELP] = {.name = "help", .letter = 'h', .also = FOR_ALL},
	[OPT_FORMAT] = {.name = "format",
			.type = TAKES_TEXT,
			.also = FOR(REPORT) | FOR(DIFF) | FOR(PS)},
	[OPT_LISTEN] = OF_SERVE("listen"),
	[OPT_CAPTURE_LISTEN] = OF_SERVE("capture-listen"),
	[OPT_TOKEN_FILE] = OF_SERVE("token-file"),
	[OPT_CAPTURE_ALLOW] = OF_SERVE("capture-allow"),
	[OPT_EXCLUDE_USER] = OF_SERVE("exclude-user"),
	[OPT_EXCLUDE_CGROUP] = OF_SERVE("exclude-cgroup"),
	[OPT_BUDGET] = OF_SERVE("budget"),
	[OPT_SAMPLE_PERIOD] = OF_SERVE("sample-period"),
	[OPT_DUMP_AFTER] = OF_SERVE("dump-after"),
	[OPT_STACK_RATE] = OF_SERVE("stack-rate"),
	[OPT_MAX_SIZE] = OF_SERVE("max-size"),
	[OPT_MAX_AGE] = OF_SERVE("max-age"),
	[OPT_MAX_DURATION] = OF_SERVE("max-duration"),
	[OPT_MAX_CAPTURES] = OF_SERVE("max-captures"),
	[OPT_UPLOAD] = OF_SERVE("upload"),
};

int option_find(char *word, enum command command)
{
	const char *nearest = OPTION_SPECS[OPT_HELP].name;

	for (char *underscore; (underscore = strchr(word, '_'));)
		*underscore = '-';

	const char *name = word + strspn(word, "-");

	for (int id = 0; id < OPT_COUNT; id++) {
		const struct option_spec *spec = &OPTION_SPECS[id];

		if (command == COMMAND_RECORD ? id >= OPT_FORMAT : !(spec->also & 1U << command))
			continue;
		if (word[1] == '-' ? strcmp(word + 2, spec->name) == 0
				   : word[1] && word[1] == spec->letter && !word[2])
			return id;
		if (value_distance(name, spec->name) < value_distance(name, nearest))
			nearest = spec->name;
	}
	if (value_distance(name, nearest) <= strlen(name) / 3 + 1 && name[0] && name[1])
		return log_error(-EINVAL, "unknown option %s; did you mean --%s?", word, nearest);
	return log_error(-EINVAL, "unknown option %s; see 'profbpf --help'", word);
}
