/*
 * How many collectives a gloo process group has begun. Its idle threads wait on a futex inside the
 * group's object, which gives the object away, and the code of its getter says where the count is.
 */
#pragma once

#include "target/sites.h"

struct gloo_layout {
	uint64_t vtable;
	uint32_t count_offset; /* 0 if it is not known */
	uint32_t count_bytes;
};

struct gloo_layout gloo_find_layout(const struct process *process, const struct library *torch,
				    const struct sites *sites);

/* -1 if the futex lies in no group. */
int64_t gloo_count_at(const struct process *process, struct gloo_layout layout, uint64_t futex);
