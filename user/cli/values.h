/* Parsers for options' values. Each names the option and what it takes when it refuses one. */
#pragma once

#include <stddef.h>
#include <stdint.h>

int value_integer(const char *option, const char *text, long least, long most, long *ret);

/* "500ms", "10s", "1.5m", "1h"; a bare number is seconds. */
int value_duration(const char *option, const char *text, uint64_t *ns);

/* Returns the index among `words`, which ends in NULL. */
int value_word(const char *option, const char *text, const char *const *words);

/* Edits needed to turn one word into the other, for "did you mean". */
size_t value_distance(const char *a, const char *b);
