#include "target/process_group.h"

#include <errno.h>

#include "target/python_objects.h"

#define C10D_MODULE "torch.distributed.distributed_c10d"
/* A pybind11 object begins with a pointer to the C++ one. */
#define BOUND_OBJECT 16
/* A c10d::ProcessGroup has its vtable, its reference counts and perhaps its store before its rank.
 */
#define FIRST_RANK_OFFSET 16
#define LAST_RANK_OFFSET 48

/* The rank is followed by the size, which is known, and that gives their place away. */
static long find_rank(const struct python *python, uint64_t group, uint64_t size)
{
	uint64_t object = python_peek(python, group + BOUND_OBJECT);

	for (uint64_t at = FIRST_RANK_OFFSET; size && at <= LAST_RANK_OFFSET; at += 8) {
		uint64_t pair = python_peek(python, object + at);

		if (pair >> 32 == size && (uint32_t)pair < size)
			return (uint32_t)pair;
	}
	return -1;
}

/* _pg_group_ranks has a dict of members for each group, and the default group is made first. */
int process_group_read(const struct python *python, struct process_group *ret)
{
	uint64_t module = python_find_module(python, C10D_MODULE);
	uint64_t members = python_module_global(python, module, "_pg_group_ranks");
	dict_items groups = {0};

	*ret = (struct process_group){-1, -1, NULL};
	if (!members)
		return !module && python_find_module(python, "sys") ? -ENOENT : -ENOTSUP;
	python_list_dict(python, members, UINT16_MAX, &groups);
	if (!groups.count)
		return -ENOENT;

	struct dict_item first = groups.items[0];
	uint64_t size = python_peek(python, first.value + OBJECT_SIZE);

	vec_free(&groups);
	ret->rank = size <= INT32_MAX ? find_rank(python, first.key, size) : -1;
	if (ret->rank < 0)
		return -ENOTSUP;
	ret->size = (long)size;
	ret->init_method = python_module_text(python, module, "_default_pg_init_method");
	if (ret->init_method)
		*strchrnul(ret->init_method, '?') = '\0';
	return 0;
}
