#include "base/names.h"

void names_free(struct names *names)
{
	vec_for_each (name, &names->list)
		free(name->text);
	vec_free(&names->list);
	free(names->slots);
	*names = (struct names){0};
}

/* By words, as each of millions of events comes through here. */
static size_t hash(const char *text, size_t length)
{
	uint64_t sum = length;

	for (size_t at = 0; at < length; at += sizeof(sum)) {
		uint64_t word = 0;

		if (length >= sizeof(word)) /* the last may overlap the one before */
			memcpy(&word, text + min_u64(at, length - sizeof(word)), sizeof(word));
		else
			memcpy(&word, text, length);
		sum = (sum ^ word) * UINT64_C(0x9e3779b97f4a7c15);
		sum ^= sum >> 32;
	}
	return sum * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

/* The slot that holds the string, or the free one where it belongs. */
static uint32_t *find_slot(const struct names *names, const char *text, size_t length)
{
	for (size_t at = hash(text, length);; at++) {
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
