#include "output/screen.h"

#include <inttypes.h>

#include "analysis/findings.h"
#include "base/text.h"
#include "output/units.h"

#define MAX_LISTED_STEPS 6
#define NOTABLE_PERCENT 20
#define FEWEST_FOR_OVERHEAD 8
#define TOP_KERNELS 3
#define KERNEL_NAME_WIDTH 70

static double percent(uint64_t part, uint64_t whole)
{
	return whole ? 100 * (double)part / (double)whole : 0;
}

static void write_time(FILE *out, const char *before, uint64_t ns)
{
	char text[UNIT_TEXT_SIZE];

	fprintf(out, "%s%s", before, units_time(text, (double)ns, UNIT_AUTO));
}

static void write_steps(FILE *out, const struct report *report)
{
	const struct summary *summary = &report->summary;

	for (size_t i = 0; report->steps.count <= MAX_LISTED_STEPS && i < report->steps.count;
	     i++) {
		const struct step *step = &report->steps.items[i].step;
		cleanup_free char *name = step_describe(step);
		char text[UNIT_TEXT_SIZE];

		fprintf(out, "  %-*s %12s%s\n",
			summary->whole_steps + 1 < report->steps.count ? 22 : 11, name,
			units_time(text, (double)step_duration_ns(step), UNIT_AUTO),
			step->whole ? "" : "  (unfinished)");
	}
	if (!summary->whole_steps)
		return;
	fprintf(out, "%zu step%s", summary->whole_steps, summary->whole_steps == 1 ? "" : "s");
	write_time(out, ": median ", summary->median_step_ns);
	write_time(out, ", p99 ", summary->p99_step_ns);
	write_time(out, ", shortest ", summary->shortest_step_ns);
	write_time(out, ", longest ", summary->longest_step_ns);
	fputc('\n', out);
	if (!summary->has_overhead)
		return;
	fprintf(out, "Overhead while recording: %+.1f%%", summary->overhead_percent);
	write_time(out, ", against a median of ", report->unrecorded_step_ns);
	fprintf(out, " over %" PRIu64 " unrecorded step%s%s\n", report->unrecorded_steps,
		report->unrecorded_steps == 1 ? "" : "s",
		report->unrecorded_steps < FEWEST_FOR_OVERHEAD ? ", so it is rough" : "");
}

char *screen_headline(const struct report *report, const struct finding *finding)
{
	char text[UNIT_TEXT_SIZE];

	if (finding->cause == CAUSE_MEMORY)
		return xasprintf("%s, by %s a step", cause_title(finding->cause),
				 units_bytes(text, (int64_t)finding->bytes));
	return xasprintf("%s, %.1f ms %s (%.0f%%)", cause_title(finding->cause),
			 units_ms(finding->cost_ns),
			 report->summary.whole_steps ? "a step" : "in all",
			 percent(finding->cost_ns, report->mean_step_ns));
}

char *screen_unexplained(const struct report *report)
{
	const char *line = report->unexplained_line;
	double share = percent(report->unexplained_ns, report->mean_step_ns);

	if (share < NOTABLE_PERCENT)
		return NULL;
	return xasprintf(
		"%.1f ms %s (%.0f%%) go neither to the model's work nor to a known loss%s%s",
		units_ms(report->unexplained_ns), report->summary.whole_steps ? "a step" : "in all",
		share, line ? ", mostly at " : "", line ? line : "");
}

static void write_findings(FILE *out, const struct report *report)
{
	cleanup_free char *unexplained = screen_unexplained(report);

	if (unexplained)
		text_write_line(out, "", unexplained);
	if (!report->findings.count)
		fputs("No loss found, of the kinds that profbpf knows\n", out);
	vec_for_each (finding, &report->findings) {
		cleanup_free char *headline = screen_headline(report, finding);

		text_write_line(
			out,
			finding == report->findings.items ? "Biggest loss: " : "Also: ", headline);
		text_write_line(out, "  ", finding->detail);
	}
}

static void write_breakdown(FILE *out, const struct report *report)
{
	fprintf(out, "%-13s %9s %4s%s\n", "", "ms", "%",
		report->has_states ? "    on CPU  runnable   blocked" : "");
	for (int part = 0; part < PART_COUNT; part++) {
		if (!report->parts_ns[part])
			continue;
		fprintf(out, "%-13s %9.2f %4.0f", part_name(part), units_ms(report->parts_ns[part]),
			percent(report->parts_ns[part], report->mean_step_ns));
		for (int state = 0; report->has_states && state < STATE_COUNT; state++)
			fprintf(out, " %9.2f", units_ms(report->states_ns[part][state]));
		text_write_line(out, report->part_lines[part] ? "  " : "",
				report->part_lines[part] ? report->part_lines[part] : "");
	}
	if (percent(report->behind_profbpf_ns, report->mean_step_ns) >= 1)
		fprintf(out, "The loop or its workers spent %.2f ms behind profbpf itself\n",
			units_ms(report->behind_profbpf_ns));
}

char *screen_outlier(const struct outlier *outlier)
{
	return xasprintf("#%" PRIu64 ", %s%.1f ms, with %.1f ms more than usual in '%s'%s%s",
			 outlier->step.number, outlier->step.whole ? "" : "unfinished after ",
			 units_ms(step_duration_ns(&outlier->step)), units_ms(outlier->excess_ns),
			 outlier->what, outlier->line ? " at " : "",
			 outlier->line ? outlier->line : "");
}

char *screen_gpu(const struct report_gpu *gpu)
{
	if (gpu->lacks_kernels)
		return xasprintf("busy for at least %.2f ms", units_ms(gpu->busy_ns));
	cleanup_free char *collectives =
		gpu->collective_ns ? xasprintf("; collectives %.2f ms, %.0f%% of it beside compute",
					       units_ms(gpu->collective_ns),
					       percent(gpu->overlap_ns, gpu->collective_ns))
				   : xstrdup("");

	return xasprintf("busy %.2f of %.2f ms (%.0f%%); idle %.2f for data, %.2f for the host, "
			 "%.2f after syncs%s",
			 units_ms(gpu->busy_ns), units_ms(gpu->span_ns),
			 percent(gpu->busy_ns, gpu->span_ns), units_ms(gpu->idle_ns[IDLE_DATA]),
			 units_ms(gpu->idle_ns[IDLE_HOST]), units_ms(gpu->idle_ns[IDLE_SYNC]),
			 collectives);
}

static void write_gpu(FILE *out, const struct report *report)
{
	const struct report_row *top[TOP_KERNELS];
	cleanup_free char *line = screen_gpu(&report->gpu);
	size_t count = report_top_kernels(report, top, TOP_KERNELS);

	fprintf(out, "GPU: %s\n", line);
	for (size_t i = 0; i < count; i++) {
		cleanup_free char *name = text_printable(top[i]->name, strlen(top[i]->name));

		fprintf(out, "  %9.2f ms  %.*s\n", units_ms(top[i]->totals.self_device_ns),
			(int)text_prefix_bytes(name, KERNEL_NAME_WIDTH), name);
	}
}

void screen_write(FILE *out, const struct report *report, const char *title)
{
	cleanup_free char *printable = text_printable(title, strlen(title));

	fputs(printable, out);
	if (report->rank >= 0)
		fprintf(out, ", rank %ld", report->rank);
	if (report->rank >= 0 && report->world_size > 0)
		fprintf(out, "/%ld", report->world_size);
	write_time(out, ": ", report->window_ns);
	fprintf(out,
		" recorded, %" PRIu64 " spans, %" PRIu64 " events lost, %" PRIu64 " failed reads\n",
		report->span_count, report->lost_events, report->failed_reads);
	text_write_line(out, "Step = ", report->step_rule);
	write_steps(out, report);
	write_findings(out, report);
	write_breakdown(out, report);
	if (report->outliers.count) {
		cleanup_free char *line = screen_outlier(report->outliers.items);

		text_write_line(out, "Slowest step: ", line);
	}
	if (report->gpu.is_present)
		write_gpu(out, report);
	vec_for_each (line, &report->summary.not_measured)
		text_write_line(out, "Not measured: ", *line);
}

void screen_write_ranks(FILE *out, const struct report *reports, size_t count)
{
	const char *told = "";

	for (const struct report *report = reports; report < reports + count; report++) {
		const struct finding *first =
			report->findings.count ? report->findings.items : NULL;
		cleanup_free char *headline =
			first ? screen_headline(report, first) : xstrdup("no loss found");

		fprintf(out, "%s %ld", report->rank < 0 ? "pid" : "rank",
			report->rank < 0 ? report->pid : report->rank);
		write_time(out, ": mean step ", report->mean_step_ns);
		text_write_line(out, "; ", headline);
		if (first && strcmp(told, first->detail) != 0)
			text_write_line(out, "  ", first->detail);

		cleanup_free char *unexplained = first ? NULL : screen_unexplained(report);

		if (unexplained)
			text_write_line(out, "  ", unexplained);
		told = first ? first->detail : "";
	}
}
