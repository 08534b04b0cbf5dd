/* Other people's bytes, made safe for JSON and for a terminal. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/messages.h"

/* Writes a quoted JSON string. Bytes that are not UTF-8 become U+FFFD. */
void text_write_json(FILE *out, const char *text, size_t length);

/* Writes `before` as it is, and then such a string, or null for NULL. */
void text_write_json_after(FILE *out, const char *before, const char *text);
void text_write_json_list(FILE *out, const char *before, const messages *list);

/* A string without quotes or escapes. */
void text_write_utf8(FILE *out, const char *text, size_t length);

/*
 * Returns a copy, which the caller frees, in which control characters, direction overrides and
 * bytes that are not UTF-8 are spelled as backslash escapes.
 */
char *text_printable(const char *text, size_t length);

/* For valid UTF-8: its number of characters, and the bytes that its first `count` take. */
size_t text_characters(const char *text);
size_t text_prefix_bytes(const char *text, size_t count);

/* One word of a shell's command, whatever it holds. The caller frees it. */
char *text_quote_for_shell(const char *text);

/* For where printf is too slow. Returns the end, and adds no NUL. */
static inline char *text_put(char *to, const char *text)
{
	return mempcpy(to, text, strlen(text));
}

/* `before`, then the text made printable, then a newline. */
void text_write_line(FILE *out, const char *before, const char *text);
