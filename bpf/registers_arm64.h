/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A uprobe's registers under the arm64 calling convention. The layout is kernel ABI. */
#pragma once

struct registers {
	__u64 x[31], sp, pc, pstate;
};

#define PROBE_ADDRESS(regs) ((regs)->pc)
#define STACK_POINTER(regs) ((regs)->sp)
#define FRAME_POINTER(regs) ((regs)->x[29])
#define FIRST_ARGUMENT(regs) ((regs)->x[0])
#define SECOND_ARGUMENT(regs) ((regs)->x[1])
#define THIRD_ARGUMENT(regs) ((regs)->x[2])
/* In the registers that the kernel has saved for a thread: orig_x0 and syscallno follow these. */
#define SYSCALL_NUMBER_OFFSET (sizeof(struct registers) + 8)
#define SYSCALL_ARGUMENT_OFFSET sizeof(struct registers)

#define ARGUMENT_REGISTERS 8
#define STACK_ARGUMENTS_OFFSET 0

/* A function that returns an object gets a place for it in a register of its own. */
#define RESULT_SLOT(regs) ((regs)->x[8])
#define FIRST_ARGUMENT_AFTER_SLOT(regs) ((regs)->x[0])

/* Without the signature that pointer authentication may have put in the top bits. */
static __always_inline __u64 return_address(const struct registers *regs, __u64 entry_sp)
{
	(void)entry_sp;
	return regs->x[30] & ((1ULL << 48) - 1);
}

static __always_inline void copy_argument_registers(__u64 *words, const struct registers *regs)
{
#pragma unroll
	for (int i = 0; i < 8; i++)
		words[i] = regs->x[i];
}

/* Linux 6.1's BPF has no store with release order, but an exchange is a full barrier. */
static __always_inline void store_last(__u32 *place, __u32 value)
{
	__sync_lock_test_and_set(place, value);
}

struct thread_struct {
	struct {
		unsigned long tp_value;
	} uw;
} RELOCATED;

#define THREAD_POINTER(task) BPF_CORE_READ(task, thread.uw.tp_value)
