/* `profbpf ps` and `top`: the node's trainers, with the steps that are seen while they run. */
#include <errno.h>
#include <sys/ioctl.h>

#include "base/console.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/events.h"
#include "fleet/listing.h"

/* ps watches for so long once all are attached: the first if they all have steps by then. */
#define SHORTEST_NS NS_PER_S
#define LONGEST_NS (5 * NS_PER_S)
#define ENOUGH_STEPS 3

#define REFRESH_NS NS_PER_S

#define TOP_LEFT "\033[H"
#define ERASE_REST_OF_LINE "\033[K"
#define ERASE_REST "\033[J"

struct viewing {
	struct options *options;
	struct node_options node_options;
	struct events events;
	struct node node;
	uint64_t attached_ns;
};

static char *listing_of(const struct viewing *viewing)
{
	resident_list trainers = listing_collect(&viewing->node, true);
	struct text_buffer buffer;

	(viewing->options->report_format == REPORT_JSON ? listing_write_json : listing_write_table)(
		text_buffer_open(&buffer), &viewing->node, &trainers);
	vec_free(&trainers);
	return text_buffer_close(&buffer);
}

static void take_turn(struct viewing *viewing)
{
	int timeout_ms = node_poll(&viewing->node);

	if (viewing->node.is_attaching && clock_now_ns() < viewing->attached_ns + SHORTEST_NS)
		viewing->attached_ns = clock_now_ns();
	events_wait(&viewing->events, timeout_ms);
}

static bool has_seen_enough(const struct viewing *viewing)
{
	uint64_t duration_ns = viewing->options->capture.windows.duration_ns;
	uint64_t watched_ns = clock_now_ns() - viewing->attached_ns;
	bool all_step = gpu_meter_is_settled(&viewing->node.gpus) && !viewing->node.is_attaching &&
			!viewing->node.is_inspecting,
	     has_any = false;

	vec_for_each (item, &viewing->node.residents) {
		bool is_awaited = resident_is_listed(*item) && !(*item)->failures;

		has_any |= !(*item)->is_excluded && (*item)->kind != RESIDENT_HELPER;
		all_step &= !is_awaited || tempo_steps(&(*item)->tempo) >= ENOUGH_STEPS;
	}
	if (duration_ns)
		return watched_ns >= duration_ns;
	return watched_ns >= LONGEST_NS || (all_step && (!has_any || watched_ns >= SHORTEST_NS));
}

static void show_once(struct viewing *viewing)
{
	do
		take_turn(viewing);
	while (!viewing->events.interrupts && !has_seen_enough(viewing));

	cleanup_free char *text = listing_of(viewing);

	console_write(STDOUT_FILENO, text);
}

/* Over the last one, and cut to the terminal, so that it never scrolls. */
static char *fit_to_screen(char *text, const struct winsize *size)
{
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);
	unsigned rows = 1;

	fputs(TOP_LEFT, out);
	for (char *line; (line = strsep(&text, "\n")) && text; rows++) {
		if (size->ws_row > 2 && rows == size->ws_row - 1U && *text) {
			fputs("and more; Ctrl-C ends" ERASE_REST_OF_LINE "\n", out);
			break;
		}
		fprintf(out, "%.*s" ERASE_REST_OF_LINE "\n",
			(int)text_prefix_bytes(line, size->ws_col - 1U), line);
	}
	fputs(ERASE_REST, out);
	return text_buffer_close(&buffer);
}

static void show_live(struct viewing *viewing)
{
	uint64_t duration_ns = viewing->options->capture.windows.duration_ns;
	uint64_t began_ns = clock_now_ns(), shown_ns = 0;

	while (!viewing->events.interrupts && !console_output_error()) {
		take_turn(viewing);

		uint64_t now_ns = clock_now_ns();
		bool is_last = duration_ns && now_ns - began_ns >= duration_ns;
		struct winsize size;

		if (!is_last && (now_ns < shown_ns + REFRESH_NS || console_is_behind()))
			continue;

		cleanup_free char *text = listing_of(viewing);
		cleanup_free char *frame = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size)
						   ? xasprintf("%s\n", text)
						   : fit_to_screen(text, &size);

		console_write(STDOUT_FILENO, frame);
		shown_ns = now_ns;
		if (is_last)
			break;
	}
}

static int view(struct options *options, void (*show)(struct viewing *viewing))
{
	struct viewing viewing = {options, .events = EVENTS_CLOSED};
	int error = 0;

	raise_descriptor_limit();
	if (!options->verbose)
		log_set_level(LOG_NOTICE);
	if (kernel_prepare(&options->capture.method) || events_open(&viewing.events, false))
		return EXIT_FAILURE;
	viewing.node_options.method = options->capture.method;
	if (node_init(&viewing.node, &viewing.node_options, &options->pids, viewing.events.wake))
		error = -ESRCH;
	else if (console_start())
		error = log_error(-EAGAIN, "cannot start a thread; check the limit on processes");
	viewing.events.others = viewing.node.rings;
	viewing.attached_ns = clock_now_ns();
	if (!error)
		show(&viewing);
	node_deinit(&viewing.node);
	events_restore_signals(&viewing.events);
	console_stop(viewing.events.interrupts);
	events_close(&viewing.events);
	return error || console_report_output() ? EXIT_FAILURE : EXIT_SUCCESS;
}

int command_ps(struct options *options)
{
	return view(options, show_once);
}

int command_top(struct options *options)
{
	return view(options, show_live);
}
