// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The state that belongs to one target, and the watch on its forks and execs. */
#include "ring.h"

#define CLONE_VM 0x100

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct probe_counters counters;
struct probe_settings settings;
const volatile __u32 pid_namespace;
const volatile __u32 target_pid;
const volatile bool only_steps;

static __always_inline bool in_target(void)
{
	struct task_struct *task = (void *)bpf_get_current_task();

	if (pid_namespace)
		return id_in_namespace(BPF_CORE_READ(task, group_leader)) == target_pid;
	return bpf_get_current_pid_tgid() >> 32 == target_pid;
}

/* A child with memory of its own has a copy of every breakpoint. */
SEC("raw_tp/task_newtask")
int on_clone(struct bpf_raw_tracepoint_args *context)
{
	if (!(context->args[1] & CLONE_VM) && in_target())
		__sync_fetch_and_add(&counters.forks, 1);
	return 0;
}

SEC("raw_tp/sched_process_exec")
int on_exec(void *context)
{
	(void)context;
	if (in_target())
		__sync_fetch_and_add(&counters.execs, 1);
	return 0;
}
