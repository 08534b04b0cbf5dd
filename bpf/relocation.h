/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Lets the trainer's programs serve a worker that was not forked from it. */
#pragma once

#include "ring.h"

/* The loader gives one to such a worker's main thread, before anything can run a program there. */
struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct relocation);
} relocations __weak SEC(".maps");

/* NULL in the trainer and its forks. */
static __always_inline const struct relocation *this_relocation(void)
{
	if (!settings.has_relocations)
		return NULL;
	return bpf_task_storage_get(&relocations, bpf_get_current_task_btf()->group_leader, NULL,
				    0);
}

/* Where the trainer has the site in libtorch that was hit. */
static __always_inline __u64 site_address(const struct registers *regs)
{
	const struct relocation *moved = this_relocation();

	return PROBE_ADDRESS(regs) - (moved ? moved->torch_slide : 0);
}
