/* Growable arrays. A zeroed one is empty; pushing may move the items. */
#pragma once

#include <string.h>

#include "base/util.h"

#define VEC(type)                                                                                  \
	struct {                                                                                   \
		type *items;                                                                       \
		size_t count, capacity;                                                            \
	}

static inline void *vec_make_room(void *items, size_t count, size_t *capacity, size_t item_size)
{
	if (items && count < *capacity)
		return items;
	*capacity = *capacity ? 2 * *capacity : 16;
	return xreallocarray(items, *capacity, item_size);
}

#define vec_reserve(vec)                                                                           \
	((vec)->items = vec_make_room((vec)->items, (vec)->count, &(vec)->capacity,                \
				      sizeof(__typeof__(*(vec)->items))))

#define vec_push(vec, ...) (vec_reserve(vec), (vec)->items[(vec)->count++] = (__VA_ARGS__))

/* Returns a new item that is not set. Clearing a large one takes longer than filling it in. */
#define vec_extend(vec) (vec_reserve(vec), &(vec)->items[(vec)->count++])

#define vec_remove(vec, index)                                                                     \
	((vec)->count--, memmove((vec)->items + (index), (vec)->items + (index) + 1,               \
				 ((vec)->count - (index)) * sizeof(__typeof__(*(vec)->items))))

#define vec_last(vec) (&(vec)->items[(vec)->count - 1])

#define vec_free(vec) (free((vec)->items), (vec)->items = NULL, (vec)->count = (vec)->capacity = 0)

#define vec_for_each(item, vec)                                                                    \
	for (__typeof__(*(vec)->items) *(item) = (vec)->items;                                     \
	     (item) && (item) < (vec)->items + (vec)->count; (item)++)
