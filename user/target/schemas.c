#include "target/schemas.h"

#include <ctype.h>

#define MAX_NAME 200
#define NAMESPACE "aten::"
#define ARROW ") -> "

/* A tensor that is written to comes back by reference; a tuple of them is an object again. */
static bool is_object(const char *type, size_t room)
{
	static const char *const IN_REGISTER[] = {"()",		"bool",	   "int",   "float",
						  "ScalarType", "QScheme", "Layout"};
	size_t length = strnlen(type, room);

	for (size_t i = 0; i < ARRAY_SIZE(IN_REGISTER); i++) {
		if (length == strlen(IN_REGISTER[i]) && memcmp(type, IN_REGISTER[i], length) == 0)
			return false;
	}
	return !memchr(type, '!', length) || memchr(type, ',', length) || memchr(type, '[', length);
}

/* `arrow` lies in a string that begins no earlier than `first` and ends no later than `limit`. */
static void add_schema(struct schemas *schemas, const char *first, const char *arrow,
		       const char *limit)
{
	const char *start = memrchr(first, '\0', (size_t)(arrow - first)),
		   *type = arrow + strlen(ARROW);

	start = start ? start + 1 : first;
	if ((size_t)(arrow - start) > strlen(NAMESPACE) && starts_with(start, NAMESPACE))
		start += strlen(NAMESPACE);

	const char *end = start;

	while (isalnum((unsigned char)*end) || *end == '_' || *end == '.')
		end++;
	if (*end == '(' && end > start && end - start <= MAX_NAME &&
	    names_add(&schemas->names, start, (size_t)(end - start)) ==
		    schemas->returns_object.count)
		vec_push(&schemas->returns_object, is_object(type, (size_t)(limit - type)));
}

void schemas_collect(struct schemas *schemas, struct elf_bytes data)
{
	const char *at = (const char *)data.data, *arrow;

	while (data.size && (arrow = memmem(at, data.size, ARROW, strlen(ARROW)))) {
		add_schema(schemas, at, arrow, at + data.size);
		data.size -= (size_t)(arrow + 1 - at);
		at = arrow + 1;
	}
}

void schemas_free(struct schemas *schemas)
{
	names_free(&schemas->names);
	vec_free(&schemas->returns_object);
}

/* The linker stores a string inside any other that ends with it: addmm.out in sspaddmm.out. */
static struct schema find_in_tails(const struct schemas *schemas, const char *joined, size_t length)
{
	struct schema found = {0};

	for (uint32_t i = 0; i < schemas->names.list.count; i++) {
		const struct name *schema = names_get(&schemas->names, i);

		if (schema->length <= length)
			continue;

		const char *tail = schema->text + schema->length - length;
		size_t split = strcspn(tail, ".");

		if (!split || memcmp(tail, joined, split) != 0)
			continue;
		if (split == length &&
		    !memchr(schema->text, '.', schema->length)) /* unless an overload fits */
			found = (struct schema){split, schemas->returns_object.items[i]};
		if (split < length && joined[split] == '_' &&
		    memcmp(tail + split + 1, joined + split + 1, length - split - 1) == 0)
			return (struct schema){split, schemas->returns_object.items[i]};
	}
	return found;
}

struct schema schemas_find(const struct schemas *schemas, const char *joined, size_t length)
{
	char candidate[MAX_NAME + 1] = "";

	if (!length || length > MAX_NAME)
		return (struct schema){0};
	memcpy(candidate, joined, length);
	for (size_t split = length; split > 0; split--) {
		if (split < length && joined[split] != '_')
			continue;
		candidate[split] = '.';

		uint32_t found = names_find(&schemas->names, candidate, length);

		if (found != NAME_NONE)
			return (struct schema){split, schemas->returns_object.items[found]};
		candidate[split] = '_';
	}
	return find_in_tails(schemas, joined, length);
}

bool schemas_have(const struct schemas *schemas, const char *name)
{
	size_t length = strlen(name);

	vec_for_each (schema, &schemas->names.list) {
		if (strncmp(schema->text, name, length) == 0 && strchr(".", schema->text[length]))
			return true;
	}
	return false;
}
