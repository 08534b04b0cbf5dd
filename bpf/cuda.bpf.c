// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Calls of CUDA's runtime, its driver and NCCL. The loader makes sense of the arguments. */
#include "details.h"

#define MAX_CUDA_SITES 8192

/* By address. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_CUDA_SITES);
	__type(key, __u64);
	__type(value, struct cuda_site);
} cuda_sites SEC(".maps");

static __always_inline struct rec_cuda *reserve(const struct cuda_site *site, __u64 sp, __u16 size)
{
	struct rec_cuda *record = reserve_bulk(size, REC_CUDA);

	if (record) {
		record->function = site->function;
		record->role = site->role;
		record->unread = false;
		record->sp = sp;
	}
	return record;
}

static __always_inline void read_arguments(struct rec_cuda *record, const struct registers *regs,
					   const struct cuda_site *site)
{
	__u64 *words = record->arguments;

	record->caller = return_address(regs, record->sp);
	copy_argument_registers(words, regs);
	if (site->has_config)
		record->unread = 0 != bpf_probe_read_user(words + CUDA_CONFIG_WORD,
							  CUDA_CONFIG_WORDS * 8, (void *)words[0]);
	else
		record->unread =
			0 != bpf_probe_read_user(words + ARGUMENT_REGISTERS,
						 (CUDA_ARGUMENTS - ARGUMENT_REGISTERS) * 8ULL,
						 (void *)(record->sp + STACK_ARGUMENTS_OFFSET));
}

static __always_inline int handle(const struct registers *regs, bool with_stacks)
{
	__u64 address = PROBE_ADDRESS(regs);
	const struct cuda_site *site = bpf_map_lookup_elem(&cuda_sites, &address);
	struct rec_cuda *record;

	if (!site)
		return 0;

	__u64 sp = STACK_POINTER(regs) + site->stack_used;

	if (site->role == SITE_CUDA_EXIT) {
		record = reserve(site, sp, __builtin_offsetof(struct rec_cuda, caller));
		if (record)
			submit(record);
		return 0;
	}

	/* Triton's kernels and graphs are launched outside any operator. */
	struct thread_state *thread = with_stacks && settings.recording ? this_thread() : NULL;

	if (thread && !is_in_operator(thread)) {
		thread->leading = true;
		send_stack(thread, STACK_OPERATOR);
	}
	record = reserve(site, sp, sizeof(*record));
	if (record) {
		read_arguments(record, regs, site);
		submit(record);
	}
	if (thread)
		thread->leading = false;
	return 0;
}

SEC("?uprobe")
int on_cuda(struct registers *regs)
{
	return handle(regs, false);
}

SEC("?uprobe")
int on_cuda_with_stacks(struct registers *regs)
{
	return handle(regs, true);
}
