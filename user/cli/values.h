/* Parsers for options' values. Each names the option and what it takes when it refuses one. */
#pragma once

#include <stddef.h>
#include <stdint.h>

int value_integer(const char *option, const char *text, long least, long most, long *ret);

int value_duration(const char *option, const char *text, uint64_t *ns);

/* "500M", "2G": powers of 1,024. */
int value_size(const char *option, const char *text, uint64_t *bytes);

/* Returns the index among `words`, which ends in NULL. */
int value_word(const char *option, const char *text, const char *const *words);

/* Edits needed to turn one word into the other, for "did you mean". */
size_t value_distance(const char *a, const char *b);
