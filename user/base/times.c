#include "base/times.h"

#include <string.h>

#include "base/clock.h"
#include "base/json.h"

#define LONGEST_DURATION_NS (NS_PER_S * 3600 * 24 * 365)

bool time_parse_duration(const char *text, uint64_t *ns)
{
	static const struct {
		const char *name;
		uint64_t ns;
	} UNITS[] = {{"ms", NS_PER_MS},	   {"s", NS_PER_S},	   {"", NS_PER_S},
		     {"m", 60 * NS_PER_S}, {"h", 3600 * NS_PER_S}, {"d", 86400 * NS_PER_S}};
	char *unit;
	double number = strtod(text, &unit);

	for (size_t i = 0; i < ARRAY_SIZE(UNITS); i++) {
		double total = number * (double)UNITS[i].ns;

		if (strcmp(unit, UNITS[i].name) == 0 && total >= (double)NS_PER_MS &&
		    total <= (double)LONGEST_DURATION_NS) {
			*ns = (uint64_t)total;
			return true;
		}
	}
	return false;
}

bool time_parse_instant(const char *text, uint64_t *wall_ns)
{
	int64_t ns;

	if (text[strspn(text, "0123456789.")] ||
	    !json_fixed((struct json){text, strlen(text)}, 9, &ns) || ns <= 0)
		return false;
	*wall_ns = (uint64_t)ns;
	return true;
}
