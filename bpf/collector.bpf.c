// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * When CPython collects garbage. A watchpoint on its flag would be simpler, but while any is armed,
 * some CPUs run memset() and memcpy() up to forty times as slowly.
 */
#include "details.h"

/* The GIL lets one thread at a time change this. */
static struct {
	__u32 generation;
	__u32 tid;	 /* that is collecting; 0 for none */
	__u64 nested_sp; /* from 3.13, a call during a collection comes in, and returns at once */
	__u64 odd_since_ns;
} collection;

static __always_inline __u32 collecting_thread(void)
{
	return collection.generation == settings.generation ? collection.tid : 0;
}

static __always_inline void begin(__u32 tid)
{
	collection.generation = settings.generation;
	collection.tid = tid;
	collection.nested_sp = 0;
	send_stack(this_thread(), STACK_PAUSE);
	send_state_of(tid, &(struct state_details){.change = CHANGE_COLLECTING});
}

SEC("?uprobe")
int on_collector(struct registers *regs)
{
	if (!settings.recording)
		return 0;

	__u32 tid = id_of(bpf_get_current_task_btf()), collecting = collecting_thread();
	bool enters = PROBE_ADDRESS(regs) == settings.collector_enter;

	collection.odd_since_ns = 0;
	if (enters && !collecting) {
		begin(tid);
	} else if (enters && tid == collecting) {
		collection.nested_sp = STACK_POINTER(regs);
	} else if (tid == collecting && STACK_POINTER(regs) > collection.nested_sp) {
		collection.tid = 0;
		send_state_of(tid, &(struct state_details){.change = CHANGE_COLLECTED});
	}
	return 0;
}

/* The flag is set a moment before the probes are hit, so one sample proves nothing. */
__noinline int check_collector(void)
{
	if (!settings.collecting || !settings.recording)
		return 0;

	__u64 now_ns = bpf_ktime_get_ns(), since_ns = collection.odd_since_ns;

	if (!(__u32)peek(settings.collecting) == !collecting_thread())
		collection.odd_since_ns = 0;
	else if (!since_ns)
		collection.odd_since_ns = now_ns;
	else if (now_ns > since_ns + SPOT_PERIOD_NS / 2)
		counters.collection_missed_ns = now_ns;
	return 0;
}
