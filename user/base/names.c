#include "base/names.h"

#include <zlib.h>

void names_free(struct names *names)
{
	vec_for_each (name, &names->list)
		free(name->text);
	vec_free(&names->list);
	free(names->slots);
	*names = (struct names){0};
}

/* The slot that holds the string, or the free one where it belongs. */
static uint32_t *find_slot(const struct names *names, const char *text, size_t length)
{
	for (size_t at = crc32_z(0, (const Bytef *)text, length);; at++) {
		uint32_t *slot = &names->slots[at & (names->slot_count - 1)];

		if (!*slot)
			return slot;

		const struct name *name = names_get(names, *slot - 1);

		if (name->length == length && memcmp(name->text, text, length) == 0)
			return slot;
	}
}

static void grow(struct names *names)
{
	uint32_t number = 0;

	free(names->slots);
	names->slot_count = names->slot_count ? 2 * names->slot_count : 256;
	names->slots = xcalloc(names->slot_count, sizeof(*names->slots));
	vec_for_each (name, &names->list)
		*find_slot(names, name->text, name->length) = ++number;
}

uint32_t names_add(struct names *names, const char *text, size_t length)
{
	if (2 * names->list.count >= names->slot_count)
		grow(names);

	uint32_t *slot = find_slot(names, text, length);

	if (!*slot) {
		char *copy = xcalloc(length + 1, 1);

		memcpy(copy, text, length);
		vec_push(&names->list, (struct name){copy, length});
		*slot = (uint32_t)names->list.count;
	}
	return *slot - 1;
}

uint32_t names_find(const struct names *names, const char *text, size_t length)
{
	return names->slots ? *find_slot(names, text, length) - 1 : NAME_NONE;
}
