/* Sites as bytes, for their way from the child that found them and into the cache. */
#pragma once

#include "target/sites.h"

void site_format_write(FILE *out, const struct sites *sites);

/* `data` is untrusted, and has a NUL after it. `sites` is left empty if it is unusable. */
bool site_format_parse(const char *data, size_t length, struct sites *sites);
