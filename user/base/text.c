#include "base/text.h"

#include "base/util.h"

#define NOT_UTF8 UINT32_MAX

static bool is_continuation(char byte)
{
	return ((unsigned char)byte & 0xc0) == 0x80;
}

/* Returns the bytes used. A byte that starts no valid sequence gives NOT_UTF8 on its own. */
static size_t decode(const char *text, size_t length, uint32_t *character)
{
	static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
	unsigned char lead = (unsigned char)text[0];
	size_t size = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;

	*character = lead < 0x80 ? lead : NOT_UTF8;
	if (lead < 0xc0 || lead >= 0xf8 || size > length)
		return 1;

	uint32_t value = lead & (0x7fU >> size);

	for (size_t i = 1; i < size; i++) {
		if (!is_continuation(text[i]))
			return 1;
		value = value << 6 | ((unsigned char)text[i] & 0x3fU);
	}
	if (value < smallest[size] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
		return 1;
	*character = value;
	return size;
}

/* C0 and C1 controls, line separators, marks that reorder text, and two that XML forbids. */
static bool is_control(uint32_t character)
{
	return character < 0x20 || (character >= 0x7f && character <= 0x9f) ||
	       (character >= 0x2028 && character <= 0x202e) ||
	       (character >= 0x2066 && character <= 0x2069) || character == 0xfffe ||
	       character == 0xffff;
}

void text_write_json(FILE *out, const char *text, size_t length)
{
	size_t unwritten = 0;

	putc('"', out);
	for (size_t at = 0, size; at < length; at += size) {
		uint32_t character = (unsigned char)text[at];

		size = 1;
		if (character >= ' ' && character <= '~' && character != '"' && character != '\\')
			continue;
		size = decode(text + at, length - at, &character);

		bool quoted = character == '"' || character == '\\';

		if (!quoted && character != NOT_UTF8 && !is_control(character))
			continue;
		fwrite(text + unwritten, 1, at - unwritten, out);
		unwritten = at + size;
		if (quoted)
			fprintf(out, "\\%c", text[at]);
		else
			fprintf(out, "\\u%04x", character == NOT_UTF8 ? 0xfffd : character);
	}
	fwrite(text + unwritten, 1, length - unwritten, out);
	putc('"', out);
}

char *text_printable(const char *text, size_t length)
{
	char *printable = xcalloc(length + 1, 4), *end = printable; /* no escape is over 4x */

	for (size_t at = 0, size; at < length; at += size) {
		uint32_t character;

		size = decode(text + at, length - at, &character);
		if (character == '\n' || character == '\t')
			end = stpcpy(end, character == '\n' ? "\\n" : "\\t");
		else if (character == NOT_UTF8 || (size == 1 && is_control(character)))
			end += sprintf(end, "\\x%02x", (unsigned char)text[at]);
		else if (is_control(character))
			end += sprintf(end, "\\u%04x", character);
		else
			end = mempcpy(end, text + at, size);
	}
	return printable;
}

size_t text_characters(const char *text)
{
	size_t count = 0;

	for (; *text; text++)
		count += !is_continuation(*text);
	return count;
}

size_t text_prefix_bytes(const char *text, size_t count)
{
	size_t bytes = 0;

	for (; text[bytes]; bytes++) {
		if (!is_continuation(text[bytes]) && count-- == 0)
			break;
	}
	return bytes;
}

char *text_quote_for_shell(const char *text)
{
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);

	fputc('\'', out);
	for (; *text; text++)
		fprintf(out, *text == '\'' ? "'\\''" : "%c", *text);
	fputc('\'', out);
	return text_buffer_close(&buffer);
}

void text_write_json_after(FILE *out, const char *before, const char *text)
{
	fputs(before, out);
	if (text)
		text_write_json(out, text, strlen(text));
	else
		fputs("null", out);
}

void text_write_json_list(FILE *out, const char *before, const messages *list)
{
	fprintf(out, "%s[", before);
	vec_for_each (message, list)
		text_write_json_after(out, message == list->items ? "" : ", ", *message);
	fputc(']', out);
}

void text_write_utf8(FILE *out, const char *text, size_t length)
{
	size_t unwritten = 0;

	for (size_t at = 0, size; at < length; at += size) {
		uint32_t character;

		size = decode(text + at, length - at, &character);
		if (character != NOT_UTF8)
			continue;
		fwrite(text + unwritten, 1, at - unwritten, out);
		fputs("\xef\xbf\xbd", out);
		unwritten = at + size;
	}
	fwrite(text + unwritten, 1, length - unwritten, out);
}

void text_write_line(FILE *out, const char *before, const char *text)
{
	cleanup_free char *printable = text_printable(text, strlen(text));

	fprintf(out, "%s%s\n", before, printable);
}
