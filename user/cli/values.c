#include "cli/values.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "base/times.h"

#define LONGEST_WORD 64

int value_integer(const char *option, const char *text, long least, long most, long *ret)
{
	char *end;

	*ret = strtol(text, &end, 10);
	if (end == text || *end || *ret < least || *ret > most)
		return log_error(-EINVAL, "--%s takes a whole number from %ld to %ld, not '%s'",
				 option, least, most, text);
	return 0;
}

int value_duration(const char *option, const char *text, uint64_t *ns)
{
	if (time_parse_duration(text, ns))
		return 0;
	return log_error(
		-EINVAL,
		"--%s takes a time between 1ms and a year, such as 500ms, 10s or 2m, not '%s'",
		option, text);
}

int value_size(const char *option, const char *text, uint64_t *bytes)
{
	static const char UNITS[] = "KMGT";
	char *rest;
	double number = strtod(text, &rest);
	const char *unit = *rest ? strchr(UNITS, toupper((unsigned char)*rest)) : NULL;

	if (!unit || !(number > 0 && number < 1e6) ||
	    (rest[1] && strcasecmp(rest + 1, "B") != 0 && strcasecmp(rest + 1, "iB") != 0))
		return log_error(-EINVAL, "--%s takes a size such as 500M or 2G, not '%s'", option,
				 text);
	*bytes = (uint64_t)(number * (double)(UINT64_C(1) << 10 * (unit - UNITS + 1)));
	return 0;
}

int value_word(const char *option, const char *text, const char *const *words)
{
	char list[512] = "";

	for (int i = 0; words[i]; i++) {
		if (strcmp(text, words[i]) == 0)
			return i;
		snprintf(list + strlen(list), sizeof(list) - strlen(list), "%s%s",
			 !i		? ""
			 : words[i + 1] ? ", "
					: " or ",
			 words[i]);
	}
	return log_error(-EINVAL, "--%s takes %s, not '%s'", option, list, text);
}

size_t value_distance(const char *a, const char *b)
{
	size_t length = strnlen(b, LONGEST_WORD), row[LONGEST_WORD + 1];

	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (size_t i = 0; a[i] && i < LONGEST_WORD; i++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= length; j++) {
			size_t replaced = diagonal + (a[i] != b[j - 1]);

			diagonal = row[j];
			row[j] = min_u64(replaced, min_u64(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}
