#include "base/util.h"

#include <stdarg.h>
#include <string.h>

static void *must_have(void *memory)
{
	if (!memory) {
		fputs("profbpf: out of memory\n", stderr);
		_exit(1);
	}
	return memory;
}

void *xcalloc(size_t count, size_t size)
{
	return must_have(calloc(count ? count : 1, size));
}

void *xreallocarray(void *old, size_t count, size_t size)
{
	return must_have(reallocarray(old, count ? count : 1, size));
}

char *xstrdup(const char *text)
{
	return must_have(strdup(text));
}

char *xasprintf(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		text = NULL;
	va_end(args);
	return must_have(text);
}

FILE *text_buffer_open(struct text_buffer *buffer)
{
	buffer->stream = must_have(open_memstream(&buffer->text, &buffer->size));
	return buffer->stream;
}

char *text_buffer_close(struct text_buffer *buffer)
{
	fclose(buffer->stream);
	return must_have(buffer->text);
}

bool ends_with(const char *text, const char *suffix)
{
	size_t length = strlen(text), suffix_length = strlen(suffix);

	return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

static int compare_u64(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

uint64_t percentile(const uint64_t *values, size_t count, unsigned percent)
{
	if (!count)
		return 0;

	uint64_t *sorted = xcalloc(count, sizeof(*sorted));

	memcpy(sorted, values, count * sizeof(*sorted));
	qsort(sorted, count, sizeof(*sorted), compare_u64);

	size_t rank = (count - 1) * percent;
	uint64_t below = sorted[rank / 100], above = sorted[(rank + 99) / 100];

	free(sorted);
	return below + (above - below) * (rank % 100) / 100;
}
