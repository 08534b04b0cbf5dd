// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The state that belongs to one target, and the watch on its forks and execs. */
#include "ring.h"

#define CLONE_VM 0x100
#define CLONE_THREAD 0x10000
#define MAX_PID_NAMESPACE_DEPTH 32

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct probe_counters counters;
struct probe_settings settings;
const volatile __u32 pid_namespace;
const volatile __u32 target_pid;
const volatile bool only_steps;
const volatile __u64 ring_capacity;

/* Only the kernel's ring can wake a reader. libbpf raises the size to a page's. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096);
} bell SEC(".maps");

/* It wakes the loader only if that has heard the last one. */
__noinline int ring_the_bell(void)
{
	__u64 nothing = 0;

	bpf_ringbuf_output(&bell, &nothing, sizeof(nothing), 0);
	return 0;
}

/* Of the kernel's struct pid at that address. */
__noinline __u32 id_in_namespace(__u64 address)
{
	struct pid *pid = (void *)address;
	unsigned int level = BPF_CORE_READ(pid, level);
	char *numbers = (char *)pid + bpf_core_field_offset(pid->numbers);

	for (unsigned int i = 0; i <= level && i <= MAX_PID_NAMESPACE_DEPTH; i++) {
		struct upid *id =
			(struct upid *)(numbers + (__u64)i * bpf_core_type_size(struct upid));

		if (BPF_CORE_READ(id, ns, ns.inum) == pid_namespace)
			return (__u32)BPF_CORE_READ(id, nr);
	}
	return 0;
}

__noinline __u32 own_id_in_namespace(void)
{
	return id_of((void *)bpf_get_current_task());
}

__noinline int report_failed_read(void)
{
	struct rec_bulk *record = reserve_bulk(sizeof(*record), REC_FAILED_READ);

	if (record)
		submit(record);
	return 0;
}

static __always_inline bool is_target(struct task_struct *task)
{
	return id_of(BPF_CORE_READ(task, group_leader)) == target_pid;
}

__noinline int is_in_target(void)
{
	return is_target((void *)bpf_get_current_task());
}

SEC("raw_tp/task_newtask")
int on_clone(struct bpf_raw_tracepoint_args *context)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	__u64 flags = context->args[1];

	if (flags & CLONE_THREAD)
		return 0;

	bool by_target = is_in_target();

	/* A child with memory of its own has a copy of every breakpoint. */
	if (by_target && !(flags & CLONE_VM))
		__sync_fetch_and_add(&counters.forks, 1);
	if (!only_steps && (by_target || is_target(BPF_CORE_READ(task, real_parent))))
		__sync_fetch_and_add(&counters.offspring, 1);
	return 0;
}

SEC("raw_tp/sched_process_exec")
int on_exec(void *context)
{
	(void)context;
	if (is_in_target())
		__sync_fetch_and_add(&counters.execs, 1);
	return 0;
}
