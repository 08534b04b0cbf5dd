#include "output/report_data.h"

#include <inttypes.h>

#include "analysis/findings.h"
#include "base/text.h"
#include "output/screen.h"

#define TOP_KERNELS 10

static void write_us(FILE *out, const char *before, const char *key, uint64_t ns)
{
	fprintf(out, "%s\"%s\": %" PRIu64 ".%03" PRIu64, before, key, ns / 1000, ns % 1000);
}

static void write_parts(FILE *out, const uint64_t *parts_ns)
{
	fputs(", \"breakdown_us\": {", out);
	for (int part = 0; part < PART_COUNT; part++)
		write_us(out, part ? ", " : "", part_name(part), parts_ns[part]);
	fputc('}', out);
}

static void write_steps(FILE *out, const struct report *report)
{
	fputs("\"steps\": [", out);
	vec_for_each (item, &report->steps) {
		const struct step *step = &item->step;

		fprintf(out, "%s\n  {\"number\": %" PRIu64 ", \"phase\": \"%s\", \"counted\": %s",
			item == report->steps.items ? "" : ",", step->number, report_phase_of(item),
			step_is_measured(step) ? "true" : "false");
		write_us(out, ", ", "duration_us", step_duration_ns(step));
		write_parts(out, item->times.parts_ns);
		fputc('}', out);
	}
	fputs("],\n\"outliers\": [", out);
	vec_for_each (outlier, &report->outliers) {
		fprintf(out, "%s\n  {\"number\": %" PRIu64 ", \"unfinished\": %s",
			outlier == report->outliers.items ? "" : ",", outlier->step.number,
			outlier->step.whole ? "false" : "true");
		text_write_json_after(out, ", \"cause\": ", outlier->what);
		write_us(out, ", ", "excess_us", outlier->excess_ns);
		text_write_json_after(out, ", \"line\": ", outlier->line);
		fputc('}', out);
	}
	fputc(']', out);
}

static void write_row(FILE *out, const char *before, const struct report_row *row)
{
	text_write_json_after(out, before, row->name);
	if (row->shapes)
		text_write_json_after(out, ", \"input_shapes\": ", row->shapes);
	fprintf(out, ", \"count\": %" PRIu64, row->totals.count);
	write_us(out, ", ", "self_cpu_time_total", row->totals.self_ns);
	write_us(out, ", ", "cpu_time_total", row->totals.total_ns);
	write_us(out, ", ", "self_device_time_total", row->totals.self_device_ns);
	write_us(out, ", ", "device_time_total", row->totals.total_device_ns);
	fprintf(out, ", \"flops\": %" PRIu64 "}", row->totals.flops);
}

static void write_gpu(FILE *out, const struct report *report)
{
	const struct report_gpu *gpu = &report->gpu;
	const struct report_row *top[TOP_KERNELS];
	size_t count = report_top_kernels(report, top, TOP_KERNELS);

	write_us(out, "{", "span_us", gpu->span_ns);
	write_us(out, ", ", "busy_us", gpu->busy_ns);
	write_us(out, ", ", "idle_us", gpu->span_ns - gpu->busy_ns);
	write_us(out, ", \"idle_by_cause_us\": {", "data", gpu->idle_ns[IDLE_DATA]);
	write_us(out, ", ", "host", gpu->idle_ns[IDLE_HOST]);
	write_us(out, ", ", "sync", gpu->idle_ns[IDLE_SYNC]);
	write_us(out, "}, ", "communication_us", gpu->collective_ns);
	write_us(out, ", ", "communication_overlap_us", gpu->overlap_ns);
	fputs(", \"top_kernels\": [", out);
	for (size_t i = 0; i < count; i++)
		write_row(out, i ? ",\n  {\"name\": " : "\n  {\"name\": ", top[i]);
	fputs("]}", out);
}

static void write_findings(FILE *out, const struct report *report)
{
	fputs(",\n\"findings\": [", out);
	vec_for_each (finding, &report->findings) {
		cleanup_free char *headline = screen_headline(report, finding),
				  *text = xasprintf("%s: %s", headline, finding->detail);

		fprintf(out, "%s\n  {\"kind\": \"%s\"",
			finding == report->findings.items ? "" : ",", cause_kind(finding->cause));
		write_us(out, ", ", "cost_us_per_step", finding->cost_ns);
		if (finding->bytes)
			fprintf(out, ", \"bytes_per_step\": %" PRIu64, finding->bytes);
		text_write_json_after(out, ", \"line\": ", finding->line);
		text_write_json_after(out, ", \"text\": ", text);
		fputc('}', out);
	}
	fputc(']', out);
}

/* Leaves the object open. */
static void write_report(FILE *out, const struct report *report)
{
	fprintf(out, "{\"pid\": %d, \"rank\": ", report->pid);
	fprintf(out, report->rank < 0 ? "null" : "%ld", report->rank);
	fprintf(out, ", \"lost_events\": %" PRIu64, report->lost_events);
	write_parts(out, report->parts_ns);
	write_us(out, ", ", "behind_profbpf_us", report->behind_profbpf_ns);
	write_us(out, ", ", "unexplained_us", report->unexplained_ns);
	text_write_json_after(out, ", \"unexplained_line\": ", report->unexplained_line);
	fputs(",\n", out);
	write_steps(out, report);
	fputs(",\n\"operators\": [", out);
	vec_for_each (row, &report->operators)
		write_row(out,
			  row == report->operators.items ? "\n  {\"name\": " : ",\n  {\"name\": ",
			  row);
	fputs("],\n\"gpu\": ", out);
	if (report->gpu.is_present)
		write_gpu(out, report);
	else
		fputs("null", out);
	write_findings(out, report);
	text_write_json_list(out, ",\n\"not_measured\": ", &report->summary.not_measured);
	text_write_json_list(out, ",\n\"warnings\": ", &report->summary.warnings);
}

void report_write_json(FILE *out, const struct report *reports, size_t count)
{
	write_report(out, reports);
	for (size_t i = 0; count > 1 && i < count; i++) {
		fputs(i ? ",\n" : ",\n\"ranks\": [\n", out);
		write_report(out, &reports[i]);
		fputs(i + 1 < count ? "}" : "}]", out);
	}
	fputs("}\n", out);
}

/* A spreadsheet would run a cell that begins like a formula, so that gets an apostrophe. */
static void write_cell(FILE *out, const char *text)
{
	cleanup_free char *printable = text_printable(text, strlen(text));
	char first = printable[strspn(printable, " ")];

	fputs(first && strchr("=+-@", first) ? "\"'" : "\"", out);
	for (const char *at = printable; *at; at++)
		fprintf(out, *at == '"' ? "\"%c" : "%c", *at);
	fputs("\",", out);
}

void report_write_csv(FILE *out, const struct report *reports, size_t count)
{
	fputs("rank,name,input_shapes,count,self_cpu_time_total,cpu_time_total,self_device_time_"
	      "total,device_time_total,flops\n",
	      out);
	for (const struct report *report = reports; report < reports + count; report++) {
		vec_for_each (row, &report->operators) {
			const struct op_totals *totals = &row->totals;

			fprintf(out, report->rank < 0 ? "," : "%ld,", report->rank);
			write_cell(out, row->name);
			write_cell(out, row->shapes ? row->shapes : "");
			fprintf(out, "%" PRIu64 ",%.3f,%.3f,%.3f,%.3f,%" PRIu64 "\n", totals->count,
				(double)totals->self_ns / 1e3, (double)totals->total_ns / 1e3,
				(double)totals->self_device_ns / 1e3,
				(double)totals->total_device_ns / 1e3, totals->flops);
		}
	}
}
