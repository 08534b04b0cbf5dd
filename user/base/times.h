/* Times as people write them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* From 1 ms to a year: "500ms", "10s", "1.5m", "1h", "7d"; a bare number is seconds. */
bool time_parse_duration(const char *text, uint64_t *ns);

/* Seconds since 1970, with any fraction. */
bool time_parse_instant(const char *text, uint64_t *wall_ns);
