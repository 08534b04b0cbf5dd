/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A uprobe's registers under the System V calling convention. The layout is kernel ABI. */
#pragma once

struct registers {
	__u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
	__u64 orig_ax, ip, cs, flags, sp, ss;
};

#define PROBE_ADDRESS(regs) ((regs)->ip)
#define STACK_POINTER(regs) ((regs)->sp)
#define FRAME_POINTER(regs) ((regs)->bp)
#define FIRST_ARGUMENT(regs) ((regs)->di)
#define SECOND_ARGUMENT(regs) ((regs)->si)
#define THIRD_ARGUMENT(regs) ((regs)->dx)
/* In the registers that the kernel has saved for a thread. */
#define SYSCALL_NUMBER_OFFSET __builtin_offsetof(struct registers, orig_ax)
#define SYSCALL_ARGUMENT_OFFSET __builtin_offsetof(struct registers, di)

#define ARGUMENT_REGISTERS 6
#define STACK_ARGUMENTS_OFFSET 8 /* past the return address */

/* A function that returns an object gets a place for it ahead of its arguments. */
#define RESULT_SLOT(regs) ((regs)->di)
#define FIRST_ARGUMENT_AFTER_SLOT(regs) ((regs)->si)

/* 0 if it cannot be read. */
static __always_inline __u64 return_address(const struct registers *regs, __u64 entry_sp)
{
	__u64 address;

	(void)regs;
	bpf_probe_read_user(&address, sizeof(address), (const void *)entry_sp);
	return address;
}

static __always_inline void copy_argument_registers(__u64 *words, const struct registers *regs)
{
	words[0] = regs->di;
	words[1] = regs->si;
	words[2] = regs->dx;
	words[3] = regs->cx;
	words[4] = regs->r8;
	words[5] = regs->r9;
}

/* Stores are seen in their order here, so only the compiler must keep it. */
static __always_inline void store_last(__u32 *place, __u32 value)
{
	asm volatile("" ::: "memory");
	*(volatile __u32 *)place = value;
}

struct thread_struct {
	unsigned long fsbase;
} RELOCATED;

#define THREAD_POINTER(task) BPF_CORE_READ(task, thread.fsbase)
