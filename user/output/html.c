#include "output/html.h"

#include <inttypes.h>

#include "output/markup.h"
#include "output/screen.h"
#include "output/units.h"

#define CHART_HEIGHT 160
#define MAX_BARS 2000
#define MAX_ROWS 5000

static const char HEAD[] =
	"<!DOCTYPE html>\n<html lang=\"en\"><meta charset=\"utf-8\">\n"
	"<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
	"'unsafe-inline'; script-src 'unsafe-inline'\">\n"
	"<meta name=\"viewport\" content=\"width=device-width\">\n<style>\n"
	"body{font:14px/1.45 sans-serif;color:#111;background:#fff;max-width:1200px;margin:2em "
	"auto;padding:0 1em}\n"
	"h1{font-size:20px;overflow-wrap:anywhere}h2{font-size:16px;margin:1.8em 0 "
	".5em;border-bottom:1px solid #ddd}\n"
	"table{border-collapse:collapse}td,th{padding:2px "
	"10px;text-align:right;white-space:nowrap}\n"
	"td.text,th.text{text-align:left;white-space:normal;overflow-wrap:anywhere}tbody "
	"tr:nth-child(odd){background:#f5f5f5}\n"
	"#operators{width:100%}#operators "
	"th{cursor:pointer;position:sticky;top:0;background:#fff}\n"
	"th[aria-sort=descending]:after{content:' \\25BE'}th[aria-sort=ascending]:after{content:' "
	"\\25B4'}\n"
	".finding{border-left:4px solid #d1603d;background:#fdf3ef;padding:.5em 1em;margin:.5em "
	"0}\n"
	".warning{border-left:4px solid #d9a400;background:#fff9e5;padding:.5em 1em}\n"
	".key{display:inline-block;width:.8em;height:.8em;margin-right:.4em}.scroll{max-height:"
	"600px;overflow:auto}\n"
	"</style>\n";

static const char SORTING[] =
	"<script>document.querySelector('#operators thead').onclick = ({target}) => {\n"
	"  const body = document.querySelector('#operators tbody'), column = target.cellIndex;\n"
	"  const down = target.ariaSort ? target.ariaSort == 'ascending' : column > 0;\n"
	"  const text = row => row.cells[column].textContent;\n"
	"  const order = (a, b) => column ? text(a) - text(b) : text(a).localeCompare(text(b));\n"
	"  body.append(...[...body.rows].sort((a, b) => down ? order(b, a) : order(a, b)));\n"
	"  for (const cell of target.parentNode.cells) cell.ariaSort = null;\n"
	"  target.ariaSort = down ? 'descending' : 'ascending';\n"
	"};</script>\n";

static const char *const PART_COLOURS[PART_COUNT] = {"#d1603d", "#4c84c4", "#8f6bb8",
						     "#4f9d69", "#d9a400", "#b5b5b5"};

static void write_within(FILE *out, const char *opening, const char *text, const char *closing)
{
	fputs(opening, out);
	markup_write(out, text ? text : "");
	fputs(closing, out);
}

static void write_summary(FILE *out, const struct report *report)
{
	const struct summary *summary = &report->summary;

	fprintf(out, "<p>pid %d", report->pid);
	if (report->rank >= 0)
		fprintf(out, ", rank %ld", report->rank);
	fprintf(out, ": %.1f ms recorded, %" PRIu64 " events lost.", units_ms(report->window_ns),
		report->lost_events);
	if (summary->whole_steps)
		fprintf(out, " %zu steps: median %.2f ms, p99 %.2f ms.", summary->whole_steps,
			units_ms(summary->median_step_ns), units_ms(summary->p99_step_ns));
	if (summary->has_overhead)
		fprintf(out, " Overhead while recording: %+.1f%%.", summary->overhead_percent);
	write_within(out, "<br>Step = ", report->step_rule, "</p>\n");
	vec_for_each (warning, &summary->warnings)
		write_within(out, "<p class=\"warning\">", *warning, "</p>\n");
}

static void write_findings(FILE *out, const struct report *report)
{
	fprintf(out, "<h2>Findings</h2>\n%s",
		report->findings.count ? "" : "<p>No loss found.</p>\n");
	vec_for_each (finding, &report->findings) {
		cleanup_free char *headline = screen_headline(report, finding);

		write_within(out, "<div class=\"finding\"><b>", headline, "</b>");
		write_within(out, "<br>", finding->detail, "</div>\n");
	}

	cleanup_free char *unexplained = screen_unexplained(report);

	if (unexplained)
		write_within(out, "<p>", unexplained, "</p>\n");
	vec_for_each (outlier, &report->outliers) {
		cleanup_free char *line = screen_outlier(outlier);

		write_within(out, "<p>Slow step ", line, "</p>\n");
	}
	if (report->gpu.is_present) {
		cleanup_free char *line = screen_gpu(&report->gpu);

		write_within(out, "<p>GPU: ", line, "</p>\n");
	}
}

static void write_ranks(FILE *out, const struct report *reports, size_t count)
{
	fputs("<h2>Ranks</h2>\n<table><thead><tr><th>Rank<th>Mean step, ms<th "
	      "class=\"text\">Biggest loss<tbody>\n",
	      out);
	for (const struct report *report = reports; report < reports + count; report++) {
		const struct finding *first =
			report->findings.count ? report->findings.items : NULL;
		cleanup_free char *headline = first ? screen_headline(report, first) : NULL;

		fprintf(out, "<tr><td>%ld<td>%.2f", report->rank, units_ms(report->mean_step_ns));
		write_within(out, "<td class=\"text\">", headline, first ? ": " : "");
		write_within(out, "", first ? first->detail : "none found", "\n");
	}
	fputs("</table>\n", out);
}

static void write_bar(FILE *out, const struct report_step *step, double left, double width,
		      double scale)
{
	cleanup_free char *name = step_describe(&step->step);
	double top = CHART_HEIGHT;

	fprintf(out, "<g%s><title>%s: %.2f ms</title>",
		step->step.is_aside ? " opacity=\"0.4\"" : "", name,
		units_ms(step_duration_ns(&step->step)));
	for (int part = 0; part < PART_COUNT; part++) {
		double height = scale * (double)step->times.parts_ns[part];

		top -= height;
		fprintf(out,
			"<rect x=\"%.3f%%\" width=\"%.3f%%\" y=\"%.1f\" height=\"%.1f\" "
			"fill=\"%s\"/>",
			left, 0.85 * width, top, height, PART_COLOURS[part]);
	}
	fputs("</g>\n", out);
}

/* Of too many steps, each bar is the slowest of its neighbours. */
static void write_step_chart(FILE *out, const struct report *report)
{
	const struct report_step *steps = report->steps.items;
	size_t count = report->steps.count, group = count / MAX_BARS + 1;
	double width = 100 * (double)group / (double)max_u64(count, 20);
	uint64_t longest_ns = 1;

	vec_for_each (step, &report->steps)
		longest_ns = max_u64(longest_ns, step_duration_ns(&step->step));
	fprintf(out,
		"<h2>Steps</h2>\n<p>Steps %" PRIu64 " to %" PRIu64
		"; the tallest bar is %.2f ms.</p>\n<svg id=\"steps\" width=\"100%%\" "
		"height=\"%d\">\n",
		steps->step.number, steps[count - 1].step.number, units_ms(longest_ns),
		CHART_HEIGHT);
	for (size_t first = 0, bar = 0; first < count; first += group, bar++) {
		const struct report_step *slowest = &steps[first];

		for (size_t i = first; i < min_u64(first + group, count); i++)
			slowest =
				step_duration_ns(&steps[i].step) > step_duration_ns(&slowest->step)
					? &steps[i]
					: slowest;
		write_bar(out, slowest, width * (double)bar, width,
			  CHART_HEIGHT / (double)longest_ns);
	}
	fputs("</svg>\n", out);
}

static void write_breakdown(FILE *out, const struct report *report)
{
	fprintf(out,
		"<h2>Breakdown</h2>\n<table id=\"breakdown\"><thead><tr><th><th>ms %s<th>%%%s<th "
		"class=\"text\">Mostly at<tbody>\n",
		report->summary.whole_steps ? "a step" : "in all",
		report->has_states ? "<th>on CPU<th>runnable<th>blocked" : "");
	for (int part = 0; part < PART_COUNT; part++) {
		fprintf(out,
			"<tr><td class=\"text\"><span class=\"key\" "
			"style=\"background:%s\"></span>%s<td>%.2f<td>%.0f",
			PART_COLOURS[part], part_name(part), units_ms(report->parts_ns[part]),
			100 * (double)report->parts_ns[part] /
				(double)max_u64(report->mean_step_ns, 1));
		for (int state = 0; report->has_states && state < STATE_COUNT; state++)
			fprintf(out, "<td>%.2f", units_ms(report->states_ns[part][state]));
		write_within(out, "<td class=\"text\">", report->part_lines[part], "\n");
	}
	fputs("</table>\n", out);
}

static void write_memory(FILE *out, const struct report *report)
{
	static const char *const PLACES[] = {"CPU tensors made in the window", "GPU tensors",
					     "The process's own memory"};
	uint64_t most = 1;
	char text[UNIT_TEXT_SIZE];

	vec_for_each (level, &report->memory)
		most = max_u64(most, level->bytes);
	fprintf(out,
		"<h2>Memory</h2>\n<p>%s, from 0 to %s, over the window.</p>\n"
		"<svg id=\"memory\" width=\"100%%\" height=\"%d\" viewBox=\"0 0 1000 100\" "
		"preserveAspectRatio=\"none\"><path fill=\"#a9cdf0\" d=\"M0 100",
		PLACES[report->memory_place], units_bytes(text, (int64_t)most), CHART_HEIGHT);
	vec_for_each (level, &report->memory)
		fprintf(out, "H%.1fV%.1f",
			1000 * (double)level->time_ns / (double)max_u64(report->window_ns, 1),
			100 - 100 * (double)level->bytes / (double)most);
	fputs("H1000V100Z\"/></svg>\n", out);
}

static void write_operators(FILE *out, const struct report *report)
{
	fprintf(out,
		"<h2>Operators</h2>\n<p>Click a heading to sort.%s</p>\n<div "
		"class=\"scroll\"><table id=\"operators\"><thead><tr><th "
		"class=\"text\">Name<th>Calls"
		"<th>Self CPU, ms<th>CPU total, ms%s<th>MFLOPs<tbody>\n",
		report->operators.count > MAX_ROWS ? " Only the first 5,000 are shown." : "",
		report->gpu.is_present ? "<th>Self GPU, ms<th>GPU total, ms" : "");
	for (size_t i = 0; i < min_u64(report->operators.count, MAX_ROWS); i++) {
		const struct report_row *row = &report->operators.items[i];

		write_within(out, "<tr><td class=\"text\">", row->name, row->shapes ? " " : "");
		write_within(out, "", row->shapes, "");
		fprintf(out, "<td>%" PRIu64 "<td>%.3f<td>%.3f", row->totals.count,
			units_ms(row->totals.self_ns), units_ms(row->totals.total_ns));
		if (report->gpu.is_present)
			fprintf(out, "<td>%.3f<td>%.3f", units_ms(row->totals.self_device_ns),
				units_ms(row->totals.total_device_ns));
		fprintf(out, row->totals.flops ? "<td>%.3f\n" : "<td>\n",
			(double)row->totals.flops / 1e6);
	}
	fprintf(out, "</table></div>\n%s", SORTING);
}

void html_write(FILE *out, const struct report *reports, size_t count,
		const struct pictures *pictures, const char *title)
{
	fputs(HEAD, out);
	write_within(out, "<title>profbpf: ", title, "</title>\n");
	write_within(out, "<h1>", title, "</h1>\n");
	write_summary(out, reports);
	write_findings(out, reports);
	if (count > 1)
		write_ranks(out, reports, count);
	if (reports->steps.count)
		write_step_chart(out, reports);
	write_breakdown(out, reports);
	fprintf(out,
		"<h2>Timeline</h2>\n<div id=\"timeline\" class=\"scroll\">%s</div>\n<h2>Flame "
		"graph</h2>\n<div id=\"flames\" class=\"scroll\">%s</div>\n",
		pictures->step, pictures->flame_graph);
	if (reports->memory.count)
		write_memory(out, reports);
	write_operators(out, reports);
	if (reports->summary.not_measured.count)
		fputs("<h2>Not measured</h2>\n", out);
	vec_for_each (line, &reports->summary.not_measured)
		write_within(out, "<p>", *line, "</p>\n");
	fputs("</html>\n", out);
}
