#include "output/table.h"

#include <inttypes.h>

#include "base/text.h"

#define COLUMN_WIDTH 12
#define SPACING "  "
#define ELLIPSIS "..."

static const char *const HEADINGS[] = {"Self CPU %", "Self CPU",     "CPU total %",
				       "CPU total",  "CPU time avg", "# of Calls"};

const char *table_format_time(char text[TIME_TEXT_SIZE], double ns, enum time_unit unit)
{
	static const struct {
		double ns;
		const char *name;
	} UNITS[] = {[UNIT_US] = {1e3, "us"}, [UNIT_MS] = {1e6, "ms"}, [UNIT_S] = {1e9, "s"}};

	if (unit == UNIT_AUTO)
		unit = ns >= 1e9 ? UNIT_S : ns >= 1e6 ? UNIT_MS : UNIT_US;
	snprintf(text, TIME_TEXT_SIZE, "%.3f%s", ns / UNITS[unit].ns, UNITS[unit].name);
	return text;
}

static void repeat(FILE *out, char character, size_t count)
{
	while (count--)
		fputc(character, out);
}

static void write_rule(FILE *out, size_t name_width)
{
	for (size_t i = 0; i <= ARRAY_SIZE(HEADINGS); i++) {
		repeat(out, '-', i ? COLUMN_WIDTH : name_width);
		fputs(SPACING, out);
	}
	fputc('\n', out);
}

static void write_title(FILE *out, size_t name_width, const char *title)
{
	cleanup_free char *printable = text_printable(title, strlen(title));

	repeat(out, '=', name_width + ARRAY_SIZE(HEADINGS) * (COLUMN_WIDTH + strlen(SPACING)));
	fprintf(out, "\n%s\n", printable);
}

static void write_name(FILE *out, const char *name, size_t width, size_t max_width)
{
	size_t characters = text_characters(name), kept = max_width - strlen(ELLIPSIS);
	bool cut = characters >= kept;

	repeat(out, ' ', width - min_u64(width, cut ? max_width : characters));
	fprintf(out, "%.*s%s" SPACING, (int)text_prefix_bytes(name, kept), name,
		cut ? ELLIPSIS : "");
}

static void write_cell(FILE *out, const char *text)
{
	fprintf(out, "%*s" SPACING, COLUMN_WIDTH, text);
}

static void write_share_and_time(FILE *out, uint64_t ns, uint64_t whole_ns, enum time_unit unit)
{
	char text[TIME_TEXT_SIZE];

	snprintf(text, sizeof(text), "%.2f%%",
		 whole_ns ? 100.0 * (double)ns / (double)whole_ns : 0);
	write_cell(out, text);
	write_cell(out, table_format_time(text, (double)ns, unit));
}

static size_t name_column_width(const struct op_stats *stats, size_t max_width)
{
	size_t longest = 0;

	vec_for_each (row, &stats->rows) {
		cleanup_free char *name = text_printable(row->name.text, row->name.length);

		longest = max_u64(longest, text_characters(name));
	}
	return min_u64(longest + 4, max_width);
}

void table_write(FILE *out, const struct op_stats *stats, const struct table_options *options)
{
	size_t width = name_column_width(stats, options->max_name_width);
	char text[TIME_TEXT_SIZE];

	if (!stats->rows.count)
		return;
	if (options->header)
		write_title(out, width, options->header);
	if (options->top_level_only)
		write_title(out, width, "Only calls that are not inside another operator");
	write_rule(out, width);
	fprintf(out, "%*s" SPACING, (int)width, "Name");
	for (size_t i = 0; i < ARRAY_SIZE(HEADINGS); i++)
		write_cell(out, HEADINGS[i]);
	fputc('\n', out);
	write_rule(out, width);

	vec_for_each (row, &stats->rows) {
		if (row - stats->rows.items == options->row_limit)
			break;

		cleanup_free char *name = text_printable(row->name.text, row->name.length);

		write_name(out, name, width, options->max_name_width);
		write_share_and_time(out, row->self_ns, stats->all_self_ns, options->time_unit);
		write_share_and_time(out, row->total_ns, stats->all_self_ns, options->time_unit);
		write_cell(out, table_format_time(text, (double)row->total_ns / (double)row->count,
						  options->time_unit));
		fprintf(out, "%*" PRIu64 SPACING "\n", COLUMN_WIDTH, row->count);
	}
	write_rule(out, width);
	fprintf(out, "Self CPU time total: %s\n",
		table_format_time(text, (double)stats->all_self_ns, options->time_unit));
}
