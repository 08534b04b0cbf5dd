/* The memory limits that apply to a process: those of its cgroup and of every cgroup above it. */
#pragma once

#include "target/process.h"

#define MAX_CGROUP_DEPTH 16

struct memory_cgroup {
	int dir;
	uint64_t id; /* the same in every mount and namespace */
};

struct memory_limits {
	struct memory_cgroup cgroups[MAX_CGROUP_DEPTH]; /* innermost first */
	size_t count;
	bool is_v1;
	bool is_hidden; /* it has a cgroup, but no mount shows that */
};

/*
 * Looks for the cgroups of `pid` in our own mounts, and in those of `viewer` if ours do not reach
 * up to the root. The caller destroys the result.
 */
struct memory_limits *memory_limits_find(pid_t pid, pid_t viewer);
void memory_limits_destroy(struct memory_limits **limits);

bool memory_limits_have(const struct memory_limits *limits, uint64_t id);

/*
 * How much more one of the cgroups can be charged, once its caches have been dropped, before the
 * kernel kills in it. Swap is not counted on. UINT64_MAX if it has no limit.
 */
uint64_t memory_limits_room(const struct memory_limits *limits, size_t index);
