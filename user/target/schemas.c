#include "target/schemas.h"

#include <ctype.h>

#define MAX_NAME 200
#define NAMESPACE "aten::"

/* `arrow` points at the ") -> " of a string that begins no earlier than `limit`. */
static void add_schema(struct names *schemas, const char *limit, const char *arrow)
{
	const char *start = memrchr(limit, '\0', (size_t)(arrow - limit));

	start = start ? start + 1 : limit;
	if ((size_t)(arrow - start) > strlen(NAMESPACE) && starts_with(start, NAMESPACE))
		start += strlen(NAMESPACE);

	const char *end = start;

	while (isalnum((unsigned char)*end) || *end == '_' || *end == '.')
		end++;
	if (*end == '(' && end > start && end - start <= MAX_NAME)
		names_add(schemas, start, (size_t)(end - start));
}

void schemas_collect(struct names *schemas, struct elf_bytes data)
{
	static const char ARROW[] = ") -> ";
	const char *at = (const char *)data.data, *arrow;

	while (data.size && (arrow = memmem(at, data.size, ARROW, strlen(ARROW)))) {
		add_schema(schemas, at, arrow);
		data.size -= (size_t)(arrow + 1 - at);
		at = arrow + 1;
	}
}

/* The linker stores a string inside any other that ends with it: addmm.out in sspaddmm.out. */
static size_t name_length_in_tails(const struct names *schemas, const char *joined, size_t length)
{
	vec_for_each (schema, &schemas->list) {
		if (schema->length <= length)
			continue;

		const char *tail = schema->text + schema->length - length;
		size_t split = strcspn(tail, ".");

		if (split > 0 && split < length && joined[split] == '_' &&
		    memcmp(tail, joined, split) == 0 &&
		    memcmp(tail + split + 1, joined + split + 1, length - split - 1) == 0)
			return split;
	}
	return 0;
}

size_t schemas_name_length(const struct names *schemas, const char *joined, size_t length)
{
	char candidate[MAX_NAME];

	if (!length || length > MAX_NAME)
		return 0;
	memcpy(candidate, joined, length);
	for (size_t split = length - 1; split > 0; split--) {
		if (joined[split] != '_')
			continue;
		candidate[split] = '.';
		if (names_find(schemas, candidate, length) != NAME_NONE)
			return split;
		candidate[split] = '_';
	}
	if (names_find(schemas, joined, length) != NAME_NONE)
		return length;
	return name_length_in_tails(schemas, joined, length);
}
