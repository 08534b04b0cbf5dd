// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * When CPython collects garbage. A watchpoint on its flag would be simpler, but while any is armed,
 * some CPUs run memset() and memcpy() up to forty times as slowly.
 */
#include "details.h"

/* The GIL lets one thread at a time change this. */
static struct collection {
	__u32 generation;
	__u32 tid;	 /* that is collecting; 0 for none */
	__u64 nested_sp; /* from 3.13, a call during a collection comes in, and returns at once */
	__u64 odd_since_ns;
} collection;

static __always_inline void forget_earlier_windows(void)
{
	if (collection.generation != settings.generation)
		collection = (struct collection){.generation = settings.generation};
}

static __always_inline void on_enter(__u32 tid, __u64 sp)
{
	if (collection.tid == tid)
		collection.nested_sp = sp;
	if (collection.tid)
		return;
	collection.tid = tid;
	collection.nested_sp = 0;
	send_stack(this_thread(), STACK_PAUSE);
	send_state_of(tid, &(struct state_details){.change = CHANGE_COLLECTING});
}

/* One that began before the recording is not known, and its end is sent all the same. */
static __always_inline void on_exit(__u32 tid, __u64 sp)
{
	if (collection.tid && (collection.tid != tid || sp <= collection.nested_sp))
		return;
	collection.tid = 0;
	send_state_of(tid, &(struct state_details){.change = CHANGE_COLLECTED});
}

SEC("?uprobe")
int on_collector(struct registers *regs)
{
	if (!settings.recording)
		return 0;

	__u32 tid = id_of(bpf_get_current_task_btf());

	forget_earlier_windows();
	collection.odd_since_ns = 0;
	counters.collector_hit_ns = bpf_ktime_get_ns();
	if (PROBE_ADDRESS(regs) == settings.collector_enter)
		on_enter(tid, STACK_POINTER(regs) + settings.collector_stack_used);
	else
		on_exit(tid, STACK_POINTER(regs));
	return 0;
}

/*
 * The flag is set a moment before the probes are hit, so one sample proves nothing. Workers are
 * sampled too, but have flags of their own.
 */
__noinline int check_collector(void)
{
	if (!settings.collecting || !settings.recording || !is_in_target())
		return 0;
	forget_earlier_windows();

	__u64 now_ns = bpf_ktime_get_ns(), since_ns = collection.odd_since_ns;

	if (!(__u32)peek(settings.collecting) == !collection.tid)
		collection.odd_since_ns = 0;
	else if (!since_ns)
		collection.odd_since_ns = now_ns;
	else if (now_ns > since_ns + SPOT_PERIOD_NS / 2)
		counters.collection_missed_ns = now_ns;
	return 0;
}
