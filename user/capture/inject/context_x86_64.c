#include "capture/inject/context.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <signal.h>

#include "capture/inject/regset.h"
#include "capture/inject/xsave.h"

#define NT_SHADOW_STACK 0x204
#define RED_ZONE 128
#define DIRECTION_FLAG 0x400ULL
#define FRAME_FLAGS 7 /* UC_FP_XSTATE, UC_SIGCONTEXT_SS, UC_STRICT_RESTORE_SS */

/* Where the last x87 instruction was, which CPUs keep or drop as they please. */
#define X87_TRACE_BEGIN 6
#define X87_TRACE_END 24

/* mov $15, %rax; syscall */
const struct restorer RESTORER = {NULL, 9, {0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05}};

uint64_t context_instruction(const struct context *context)
{
	return context->registers.rip;
}

uint64_t context_free_stack(const struct context *context)
{
	return context->registers.rsp - RED_ZONE;
}

bool context_is_in_system_call(pid_t tid, const struct context *context)
{
	(void)tid;
	return (int64_t)context->registers.orig_rax >= 0;
}

static uint32_t size_without_tiles(uint64_t enabled)
{
	static uint32_t known; /* cpuid is slow in a virtual machine */

	if (known)
		return known;
	known = XSAVE_COMPONENTS;
	for (unsigned feature = 2; feature < 64; feature++) {
		unsigned size, offset, ecx, edx;

		if (!(enabled >> feature & 1) || feature == XSAVE_TILE_DATA)
			continue;
		__cpuid_count(0xd, feature, size, offset, ecx, edx);
		known = (uint32_t)max_u64(known, offset + size);
	}
	return known;
}

int context_read_vector(pid_t tid, struct context *context)
{
	const size_t room = sizeof(context->vector) - 64;
	ssize_t size = regset_read(tid, NT_X86_XSTATE, context->vector, room);
	uint64_t enabled, shadow_stack;

	if (size < XSAVE_COMPONENTS || (size_t)size == room ||
	    regset_read(tid, NT_SHADOW_STACK, &shadow_stack, sizeof(shadow_stack)) > 0)
		return size == -ESRCH ? -ESRCH : -ENOTSUP;
	memcpy(&enabled, context->vector + XSAVE_SOFTWARE_BYTES, sizeof(enabled));
	context->vector_size = (size_t)size;
	xsave_seal(context->vector, (uint32_t)size,
		   (uint32_t)min_u64(size_without_tiles(enabled), context->vector_size));
	return 0;
}

static bool match_between(const struct context *a, const struct context *b, size_t begin,
			  size_t end)
{
	return memcmp(a->vector + begin, b->vector + begin, end - begin) == 0;
}

/* The header is left out: a feature that holds only zeros may count as in use or not. */
bool context_vectors_match(const struct context *a, const struct context *b)
{
	return a->vector_size == b->vector_size && match_between(a, b, 0, X87_TRACE_BEGIN) &&
	       match_between(a, b, X87_TRACE_END, XSAVE_SOFTWARE_BYTES) &&
	       match_between(a, b, XSAVE_COMPONENTS, a->vector_size);
}

int context_jump(pid_t tid, const struct context *context, uint64_t instruction, uint64_t stack)
{
	struct user_regs_struct registers = context->registers;

	registers.rip = instruction;
	registers.rsp = stack;
	return regset_write(tid, NT_PRSTATUS, &registers, sizeof(registers));
}

int context_write(pid_t tid, const struct context *context)
{
	int error = regset_write(tid, NT_X86_XSTATE, context->vector, context->vector_size);

	return error ? error
		     : context_jump(tid, context, context->registers.rip, context->registers.rsp);
}

static void fill_registers(greg_t *to, const struct user_regs_struct *from)
{
	const uint64_t values[NGREG] = {
		[REG_R8] = from->r8,
		[REG_R9] = from->r9,
		[REG_R10] = from->r10,
		[REG_R11] = from->r11,
		[REG_R12] = from->r12,
		[REG_R13] = from->r13,
		[REG_R14] = from->r14,
		[REG_R15] = from->r15,
		[REG_RDI] = from->rdi,
		[REG_RSI] = from->rsi,
		[REG_RBP] = from->rbp,
		[REG_RBX] = from->rbx,
		[REG_RDX] = from->rdx,
		[REG_RAX] = from->rax,
		[REG_RCX] = from->rcx,
		[REG_RSP] = from->rsp,
		[REG_RIP] = from->rip,
		[REG_EFL] = from->eflags,
		[REG_CSGSFS] = from->cs | from->ss << 48,
	};

	memcpy(to, values, sizeof(values));
}

void context_push_frame(struct stack_image *image, const struct context *context,
			const struct call *call)
{
	struct user_regs_struct registers = context->registers;
	uint64_t blocked = context->blocked | (call ? call->also_blocked : 0);
	ucontext_t frame = {.uc_flags = FRAME_FLAGS, .uc_stack.ss_flags = KEEP_ALTERNATE_STACK};

	if (call) {
		registers.rsp = stack_image_push(image, &image->restorer, sizeof(uint64_t), 8);
		registers.rip = registers.rax = call->function;
		registers.rdi = call->arguments[0];
		registers.rsi = call->arguments[1];
		registers.rdx = call->arguments[2];
		registers.eflags &= ~DIRECTION_FLAG;
	} else {
		image->vector = stack_image_push(image, context->vector,
						 context->vector_size + sizeof(uint32_t), 64);
	}
	fill_registers(frame.uc_mcontext.gregs, &registers);
	frame.uc_mcontext.fpregs = (void *)image->vector;
	memcpy(&frame.uc_sigmask, &blocked, sizeof(blocked));
	stack_image_push(image, &frame, sizeof(frame), 16);
}

#endif
