/* A set of byte strings, numbered from 0 in order of arrival. A zeroed one is empty. */
#pragma once

#include "base/vec.h"

#define NAME_NONE UINT32_MAX

struct name {
	char *text; /* ends in a NUL, and may hold others */
	size_t length;
};

struct names {
	VEC(struct name) list;
	uint32_t *slots; /* open addressing; number + 1, or 0 when free */
	size_t slot_count;
};

void names_free(struct names *names);

/* Returns the string's number, adding a copy if it is new. */
uint32_t names_add(struct names *names, const char *text, size_t length);

/* Returns the string's number, or NAME_NONE. */
uint32_t names_find(const struct names *names, const char *text, size_t length);

static inline const struct name *names_get(const struct names *names, uint32_t number)
{
	return &names->list.items[number];
}
