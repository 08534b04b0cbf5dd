/*
 * Reads lines of record's options, and prints for each what the first steps would do:
 * '.' wait, 'w' warm up, 'r' record, 'S' record and save.
 */
#include "../unit/ignoring.h"
#include "cli/options.h"

#define STEPS 40

static void print_action(void *context, uint64_t number, enum step_action action)
{
	(void)context, (void)number;
	putchar(".wrS."[action]);
}

static int print_line(char *line)
{
	static const struct probe_state ALWAYS_ARMED = {.last_removed_ns = NEVER};
	cleanup(options_deinit) struct options options;
	struct windows windows;
	char *argv[32] = {0};
	int argc = 0;

	while (argc < (int)ARRAY_SIZE(argv) - 1 && (argv[argc] = strsep(&line, " ")))
		argc++;
	if (options_parse(&options, COMMAND_RECORD, argc, argv))
		return 1;
	windows_init(&windows, &options.capture.windows, &ALWAYS_ARMED,
		     (struct windows_listener){print_action, ignore_close, NULL});
	windows_start(&windows, 1);
	for (uint64_t step = 0; step < STEPS; step++)
		windows_boundary(&windows, (struct moment){.time_ns = step + 1},
				 (struct step_role){0});
	windows_deinit(&windows);
	return putchar('\n') < 0;
}

int main(void)
{
	char line[256];

	while (fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = '\0';
		if (print_line(line))
			return 1;
	}
	return 0;
}
