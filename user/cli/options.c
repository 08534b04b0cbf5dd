#include "cli/options.h"

#include <errno.h>

#include "base/log.h"
#include "cli/option_values.h"
#include "output/upload.h"

#define DIFF_ROWS 10

#define ONE_TRACE_PATH                                                                             \
	"--json-trace-path names one file, but each cycle and process writes its own; use -o DIR"

/* Returns how many arguments the option used. */
static int parse_option(struct options *options, enum command command, char **argv, bool *given)
{
	const char *attached = strchr(argv[0], '=');
	cleanup_free char *word = xasprintf("%.*s", (int)strcspn(argv[0], "="), argv[0]);
	int id = option_find(word, command);

	if (id < 0)
		return id;
	given[id] = true;
	if (OPTION_SPECS[id].type == TAKES_NOTHING)
		return attached ? log_error(-EINVAL, "--%s takes no value", OPTION_SPECS[id].name)
				: 1;

	const char *value = attached ? attached + 1 : argv[1];

	if (!value || !*value || (!attached && starts_with(value, "--")))
		return log_error(-EINVAL, "--%s needs a value; see 'profbpf --help'",
				 OPTION_SPECS[id].name);
	return option_set_value(options, id, value) < 0 ? -EINVAL : attached ? 1 : 2;
}

/* Whether the two exclude each other, in this order. */
static bool is_rival(enum option_id a, enum option_id b)
{
	bool names_place = b == OPT_OUTPUT_DIR || b == OPT_WANDB;
	bool names_file = b == OPT_NAME || b == OPT_WORKER_NAME;

	return (a == OPT_DURATION && b <= OPT_BY_EPOCH) ||
	       (a == OPT_JSON_TRACE_PATH && (names_place || names_file)) ||
	       (a == OPT_WANDB && b == OPT_OUTPUT_DIR) || (a == OPT_NAME && b == OPT_WORKER_NAME) ||
	       (a == OPT_WITHOUT_WORKERS && b == OPT_ALL_WORKERS);
}

static bool names_a_file(const struct config *config, const bool *given)
{
	static const enum option_id PLACES[] = {OPT_JSON_TRACE_PATH, OPT_OUTPUT_DIR, OPT_NAME,
						OPT_WANDB};

	for (size_t i = 0; i < ARRAY_SIZE(PLACES); i++) {
		if (given[PLACES[i]] || config->values[PLACES[i]])
			return true;
	}
	return false;
}

/* A flag wins over its key, and over the keys that it excludes. */
static int apply_config(struct options *options, bool *given)
{
	struct config *config = &options->config;
	bool on_command_line[OPT_COUNT];

	if (config_read(config, options->config_path))
		return -EINVAL;
	memcpy(on_command_line, given, sizeof(on_command_line));
	if (config->implies_by_epoch && !given[OPT_PROFILE_ITERS])
		config->values[OPT_BY_EPOCH] = xstrdup("");
	if (config->implies_no_file && !names_a_file(config, given))
		config->values[OPT_TO] = xstrdup("none");
	for (int id = 0; id < OPT_COUNT; id++) {
		bool applies = config->values[id] && !on_command_line[id];

		for (int flag = 0; flag < OPT_COUNT; flag++)
			applies &= !on_command_line[flag] ||
				   !(is_rival(flag, id) || is_rival(id, flag));
		if (applies && OPTION_SPECS[id].type != TAKES_NOTHING &&
		    option_set_value(options, id, config->values[id]) < 0)
			return log_error(-EINVAL, "that value is from %s", options->config_path);
		given[id] |= applies;
	}
	return 0;
}

int options_check_count(const struct options *options, size_t trainers)
{
	if (trainers > 1 && options->worker_name)
		return log_error(-EINVAL, "--worker-name would give several processes one name; "
					  "use --name with {rank}");
	if (trainers > 1 && options->json_trace_path)
		return log_error(-EINVAL, ONE_TRACE_PATH);
	if (trainers > MAX_TARGETS)
		return log_error(
			-E2BIG,
			"that is %zu trainers, and the limit is %d; choose some with --ranks",
			trainers, MAX_TARGETS);
	return 0;
}

static int check_record(const struct options *options, const bool *given)
{
	if (!options->pids.count == !options->command)
		return log_error(-EINVAL, "name what to profile, with either --pid PID or '-- "
					  "COMMAND'; see 'profbpf --help'");
	for (int id = 0; id < OPT_COUNT * OPT_COUNT; id++) {
		int a = id / OPT_COUNT, b = id % OPT_COUNT;

		if (given[a] && given[b] && is_rival(a, b))
			return log_error(-EINVAL, "--%s %s; leave out it or --%s",
					 OPTION_SPECS[a].name,
					 a == OPT_DURATION	    ? "replaces the schedule"
					 : a == OPT_WITHOUT_WORKERS ? "probes no worker"
								    : "replaces the usual path",
					 OPTION_SPECS[b].name);
	}
	if (given[OPT_ONLY_USED] && options->command)
		return log_error(-EINVAL, "--only-used-operators needs --pid: a trainer that has "
					  "just started has used none");
	if (given[OPT_START_AT] && !given[OPT_DURATION])
		return log_error(-EINVAL, "--start-at needs --duration");
	if (given[OPT_BY_EPOCH] && !given[OPT_PROFILE_ITERS])
		return log_error(-EINVAL, "--by-epoch needs --profile-iters N, for N epochs");
	if ((given[OPT_BY_EPOCH] || options->capture.windows.evaluates) &&
	    options->capture.step.mode > STEP_BATCH)
		return log_error(-EINVAL,
				 "%s follows the DataLoader, so it needs --step auto or batch",
				 given[OPT_BY_EPOCH] ? "--by-epoch" : "--phase");
	if (!options->ranks.count && options_check_count(options, options->pids.count))
		return -EINVAL;
	if (strstr(options->output_dir, "://") && !upload_takes(options->output_dir))
		return log_error(-EINVAL, "-o takes a directory, or a URL of s3, http or https");
	if (!options->json_trace_path)
		return 0;
	if (options->capture.windows.schedule.repeat != 1)
		return log_error(-EINVAL, ONE_TRACE_PATH);
	if (!options->formats[FORMAT_CHROME])
		return log_error(-EINVAL,
				 "--json-trace-path names the Chrome trace; add chrome to --to");
	if (given[OPT_GZIP] && !ends_with(options->json_trace_path, ".gz"))
		return log_error(-EINVAL, "with --gzip, --json-trace-path must end in .gz, or "
					  "readers will not unpack it");
	if (ends_with(options->json_trace_path, "/"))
		return log_error(-EINVAL, "--json-trace-path takes a file; for a directory use -o");
	return 0;
}

static void warn_of_extension(const char *path, enum command command)
{
	const char *dot = path ? strrchr(path, '.') : NULL;

	if (dot && (strcmp(dot, ".json") == 0 ||
		    (command == COMMAND_REPORT &&
		     (strcmp(dot, ".csv") == 0 || strcmp(dot, ".html") == 0))))
		log_warning("%s gets plain text; did you mean --format %s?", path, dot + 1);
}

static int check_other(const struct options *options, enum command command, const bool *given)
{
	static const char *const USAGES[COMMAND_COUNT] = {
		[COMMAND_DUMP] = "--pid PID",
		[COMMAND_PS] = "[--format text|json]",
		[COMMAND_REPORT] = "TRACE... [--format text|json|csv|html]",
		[COMMAND_DIFF] = "BEFORE AFTER [--format text|json]",
		[COMMAND_MERGE] = "TRACE... -o FILE",
		[COMMAND_CONVERT] = "TRACE --to FORMAT -o FILE, with one format",
	};
	size_t count = options->paths.count, formats = 0;

	for (int format = 0; format < FORMAT_COUNT; format++)
		formats += options->formats[format];

	const bool is_sound[COMMAND_COUNT] = {
		[COMMAND_DOCTOR] = true,
		[COMMAND_DUMP] = options->pids.count,
		[COMMAND_PS] = options->report_format <= REPORT_JSON,
		[COMMAND_TOP] = true,
		[COMMAND_REPORT] = count,
		[COMMAND_DIFF] = count == 2 && options->report_format <= REPORT_JSON,
		[COMMAND_MERGE] = count && options->output_file,
		[COMMAND_CONVERT] =
			count == 1 && options->output_file && given[OPT_TO] && formats == 1,
	};

	if ((command == COMMAND_REPORT || command == COMMAND_DIFF) && !given[OPT_FORMAT])
		warn_of_extension(options->output_file, command);
	return is_sound[command] ? 0
				 : log_error(-EINVAL, "usage: profbpf %s %s",
					     COMMAND_NAMES[command], USAGES[command]);
}

/* What an output needs is recorded without being asked for. */
static struct content choose_content(const struct options *options, const bool *given)
{
	enum op_sort_key sort_by = options->table.sort_by;
	struct content asked = {
		.record_shapes = given[OPT_RECORD_SHAPES] || given[OPT_BY_SHAPE],
		.with_flops = given[OPT_WITH_FLOPS] || sort_by == SORT_FLOPS,
		.profile_memory = given[OPT_PROFILE_MEMORY] || sort_by == SORT_MEMORY ||
				  sort_by == SORT_SELF_MEMORY || sort_by == SORT_DEVICE_MEMORY ||
				  sort_by == SORT_SELF_DEVICE_MEMORY,
		.with_stack = given[OPT_WITH_STACK] || options->table.grouping.by_frames ||
			      options->formats[FORMAT_FOLDED] || options->formats[FORMAT_PPROF] ||
			      options->formats[FORMAT_FLAMEGRAPH],
		.with_modules = given[OPT_WITH_MODULES],
		.with_hooks = given[OPT_PHASE],
		.only_used_operators = given[OPT_ONLY_USED],
		.all_operators = given[OPT_ALL_OPERATORS],
		.without_workers = given[OPT_WITHOUT_WORKERS],
		.all_workers = given[OPT_ALL_WORKERS],
		.without_operators = options->capture.content.without_operators,
		.without_gpu = options->capture.content.without_gpu,
	};

	return content_completed(asked, given[OPT_ALL]);
}

/* Without a schedule, --profile-iters is one window from step 0. */
static void limit_windows(struct window_options *windows, const bool *given)
{
	bool has_schedule = false;

	for (int id = 0; id <= OPT_SKIP_FIRST_WAIT; id++)
		has_schedule |= given[id];
	if (given[OPT_BY_EPOCH]) {
		windows->epoch_limit = windows->step_limit;
		windows->step_limit = 0;
	}
	if (!given[OPT_PROFILE_ITERS] || has_schedule)
		return;
	windows->schedule = (struct schedule){.active = windows->step_limit ? windows->step_limit
									    : SCHEDULE_ENDLESS,
					      .repeat = 1};
	windows->step_limit = 0;
}

/* What it shares with record applies to the captures that nobody asks for. */
static int finish_serve(struct options *options, const bool *given)
{
	struct service_options *service = &options->serve.service;
	uint64_t duration_ns = given[OPT_DURATION]
				       ? options->capture.windows.duration_ns
				       : min_u64(NS_PER_S, service->orders.max_duration_ns);

	if (given[OPT_OUTPUT_DIR])
		service->store.path = options->output_dir;
	service->sampling.budget.duration_ns = duration_ns;
	service->orders.is_public = options->pids.count;
	service->orders.plan = (struct errand_plan){
		.duration_ns = duration_ns,
		.content = options->capture.content,
		.inject = given[OPT_INJECT] ? options->capture.inject : INJECT_NEVER};
	return serve_options_check(&options->serve);
}

int options_parse(struct options *options, enum command command, int argc, char **argv)
{
	bool given[OPT_COUNT] = {0};

	*options = (struct options){
		.capture.windows = {.schedule = {.wait = 1, .warmup = 1, .active = 3, .repeat = 1},
				    .step_timeout_ns = 60 * NS_PER_S},
		.capture.max_window_bytes = UINT64_C(2) << 30,
		.output_dir = ".",
		.table = {.sort_by = SORT_DEFAULT,
			  .row_limit = 100,
			  .max_name_width = 55,
			  .max_shapes_width = 80,
			  .source_width = 75},
	};
	serve_options_init(&options->serve);
	for (int at = 0, used; at < argc; at += used) {
		if (strcmp(argv[at], "--") == 0 && command == COMMAND_RECORD) {
			options->command = argv[at + 1] ? argv + at + 1 : NULL;
			break;
		}
		if (argv[at][0] != '-' && command >= COMMAND_REPORT) {
			vec_push(&options->paths, argv[at]);
			used = 1;
			continue;
		}
		if (argv[at][0] != '-')
			return log_error(-EINVAL,
					 "unexpected argument '%s'; a pid goes after --pid, and a "
					 "command after 'record --'",
					 argv[at]);
		used = parse_option(options, command, argv + at, given);
		if (used < 0)
			return used;
	}
	if (given[OPT_CONFIG] && !given[OPT_HELP] && apply_config(options, given))
		return -EINVAL;
	limit_windows(&options->capture.windows, given);
	options->wandb = given[OPT_WANDB];
	options->capture.windows.schedule.skip_first_wait = given[OPT_SKIP_FIRST_WAIT];
	options->capture.windows.from_start = options->command;
	options->without_children = given[OPT_WITHOUT_CHILDREN];
	options->gzip = given[OPT_GZIP] ||
			(options->json_trace_path && ends_with(options->json_trace_path, ".gz")) ||
			(options->name_template && ends_with(options->name_template, ".gz"));
	options->formats[FORMAT_CHROME] |= !given[OPT_TO];
	options->table.grouping.top_level_only = given[OPT_TOP_LEVEL];
	options->table.grouping.by_shape = given[OPT_BY_SHAPE];
	options->capture.content = choose_content(options, given);
	options->quiet = given[OPT_QUIET];
	options->verbose = given[OPT_VERBOSE];
	options->help = given[OPT_HELP];
	if (command == COMMAND_DIFF && !given[OPT_ROW_LIMIT])
		options->table.row_limit = DIFF_ROWS;
	if (options->help)
		return 0;
	if (command == COMMAND_SERVE)
		return finish_serve(options, given);
	return command == COMMAND_RECORD ? check_record(options, given)
					 : check_other(options, command, given);
}

void options_deinit(struct options *options)
{
	vec_free(&options->pids);
	vec_free(&options->starts);
	serve_options_deinit(&options->serve);
	vec_free(&options->ranks);
	vec_free(&options->paths);
	config_free(&options->config);
}
