// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Why a thread is not running. The tracepoints see every task on the machine, but only this
 * target's programs give a task an entry in `threads`, so looking for one is the whole filter.
 */
#include "details.h"

#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_DEAD 0x80
#define PROFBPF_NAME 0x667062666f7270 /* "profbpf" */
#define NAME_MASK 0xffffffffffffff

static __always_inline struct thread_state *followed(struct task_struct *task)
{
	struct thread_state *thread = bpf_task_storage_get(&threads, task, NULL, 0);

	return thread && (thread->python || thread->has_marked) ? thread : NULL;
}

static __always_inline __u8 flag_profbpf(struct task_struct *task)
{
	__u64 name = 0;

	bpf_core_read(&name, sizeof(name), &task->comm);
	return (name & NAME_MASK) == PROFBPF_NAME ? STATE_BY_PROFBPF : 0;
}

/* The count takes in the cgroups above. */
static __always_inline __u8 flag_throttled(struct task_struct *task)
{
	struct cfs_rq *queue = NULL;

	if (!bpf_core_field_exists(queue->throttle_count))
		return 0;
	return BPF_CORE_READ(task, se.cfs_rq, throttle_count) ? STATE_THROTTLED : 0;
}

__noinline int send_state_of(__u32 tid, const struct state_details *details)
{
	if (!details)
		return 0;

	struct rec_state *record = reserve_bulk(sizeof(*record), REC_STATE);

	if (!record)
		return 0;
	record->header.tid = tid;
	record->details = *details;
	submit(record);
	return 0;
}

static __always_inline void send_state(struct task_struct *task, struct state_details details)
{
	send_state_of(id_of(task), &details);
}

static __always_inline struct state_details describe_block(struct task_struct *task, __u32 state)
{
	const char *saved = (const char *)bpf_task_pt_regs(task);
	struct state_details details = {.change = CHANGE_BLOCKED};

	details.flags = (state & TASK_UNINTERRUPTIBLE ? STATE_UNINTERRUPTIBLE : 0) |
			(BPF_CORE_READ_BITFIELD_PROBED(task, in_iowait) ? STATE_IN_IO : 0);
	bpf_probe_read_kernel(&details.syscall, sizeof(details.syscall),
			      saved + SYSCALL_NUMBER_OFFSET);
	bpf_probe_read_kernel(&details.argument, sizeof(details.argument),
			      saved + SYSCALL_ARGUMENT_OFFSET);
	return details;
}

/* The arguments: whether it was preempted, the task that leaves, the one that comes. */
SEC("?tp_btf/sched_switch")
int on_switch(const __u64 *arguments)
{
	struct task_struct *leaving = (void *)arguments[1], *coming = (void *)arguments[2];

	if (!settings.recording)
		return 0;

	struct thread_state *thread = followed(leaving);
	__u32 state = !thread || (bool)arguments[0] ? 0 : BPF_CORE_READ(leaving, __state);

	if (state & TASK_DEAD) {
		send_state(leaving, (struct state_details){.change = CHANGE_EXITED});
	} else if (state) {
		send_stack(thread, STACK_PAUSE);
		send_state(leaving, describe_block(leaving, state));
	} else if (thread) {
		send_state(leaving, (struct state_details){.change = CHANGE_PREEMPTED,
							   .flags = flag_throttled(leaving) |
								    flag_profbpf(coming)});
	}
	if (followed(coming))
		send_state(coming, (struct state_details){.change = CHANGE_ONTO_CPU,
							  .flags = flag_profbpf(leaving)});
	return 0;
}

/* Unlike sched_wakeup, this runs in the task that wakes. */
SEC("?tp_btf/sched_waking")
int on_waking(const __u64 *arguments)
{
	struct task_struct *woken = (void *)arguments[0], *waker = bpf_get_current_task_btf();

	if (settings.recording && followed(woken))
		send_state(woken,
			   (struct state_details){.change = CHANGE_WOKEN,
						  .flags = flag_throttled(woken),
						  .waker = followed(waker) ? id_of(waker) : 0});
	return 0;
}
