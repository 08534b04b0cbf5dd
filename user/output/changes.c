#include "output/changes.h"

#include "base/text.h"

static const char *const ASPECTS[BY_COUNT] = {"phase", "module", "operator", "kernel"};

static void write_change(FILE *out, const struct change *change)
{
	cleanup_free char *name = text_printable(change->name, strlen(change->name));
	double added_ns = change->after_ns - change->before_ns;

	fprintf(out, "%+11.3f %11.3f %11.3f ", added_ns / 1e6, change->before_ns / 1e6,
		change->after_ns / 1e6);
	if (change->before_ns > 0)
		fprintf(out, "%+7.0f%%", 100 * added_ns / change->before_ns);
	else
		fprintf(out, "%8s", "new");
	fprintf(out, "  %.*s\n", (int)text_prefix_bytes(name, 100), name);
}

static bool has_line(const messages *list, const char *line)
{
	vec_for_each (other, list) {
		if (strcmp(*other, line) == 0)
			return true;
	}
	return false;
}

/* Work that moved out of a trace's sight looks like a saving. */
static void write_limits(FILE *out, const messages *before, const messages *after)
{
	vec_for_each (line, before)
		text_write_line(
			out,
			has_line(after, *line) ? "Not measured: " : "Not measured before: ", *line);
	vec_for_each (line, after) {
		if (!has_line(before, *line))
			text_write_line(out, "Not measured after: ", *line);
	}
}

void changes_write_text(FILE *out, const struct difference *difference, long row_limit)
{
	const struct report *before = difference->before, *after = difference->after;

	fprintf(out, "Milliseconds a step, over %zu steps before and %zu after\n%11s %11s %11s\n",
		before->summary.whole_steps, after->summary.whole_steps, "change", "before",
		"after");
	write_change(out, &(struct change){"the whole step", (double)before->mean_step_ns,
					   (double)after->mean_step_ns});
	for (int aspect = 0; aspect < BY_COUNT; aspect++) {
		long shown = 0;

		vec_for_each (change, &difference->changes[aspect]) {
			if (shown == row_limit || change->before_ns == change->after_ns)
				break;
			if (!shown++)
				fprintf(out, "By %s:\n", ASPECTS[aspect]);
			write_change(out, change);
		}
	}
	write_limits(out, &before->summary.not_measured, &after->summary.not_measured);
}

void changes_write_json(FILE *out, const struct difference *difference)
{
	fprintf(out, "{\"step\": {\"before_us\": %.3f, \"after_us\": %.3f}",
		(double)difference->before->mean_step_ns / 1e3,
		(double)difference->after->mean_step_ns / 1e3);
	for (int aspect = 0; aspect < BY_COUNT; aspect++) {
		fprintf(out, ",\n\"%ss\": [", ASPECTS[aspect]);
		vec_for_each (change, &difference->changes[aspect]) {
			text_write_json_after(out,
					      change == difference->changes[aspect].items
						      ? "\n  {\"name\": "
						      : ",\n  {\"name\": ",
					      change->name);
			fprintf(out,
				", \"before_us\": %.3f, \"after_us\": %.3f, \"change_us\": %.3f}",
				change->before_ns / 1e3, change->after_ns / 1e3,
				(change->after_ns - change->before_ns) / 1e3);
		}
		fputc(']', out);
	}
	text_write_json_list(out, ",\n\"not_measured\": {\"before\": ",
			     &difference->before->summary.not_measured);
	text_write_json_list(out, ", \"after\": ", &difference->after->summary.not_measured);
	fputs("}}\n", out);
}
