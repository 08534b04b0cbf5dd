/*
 * arm64. The kernel simulates every branch, `ret` and `adr`/`adrp` under a probe, and
 * single-steps the rest (arch/arm64/kernel/probes/decode-insn.c). Instructions have one size and
 * few classes matter, so masks do the decoding.
 */
#include <string.h>

#include "target/insn.h"

#define HINT 0xd503201fU /* nop, bti, paciasp */
#define SP 31U
#define LINK_REGISTER 30U
#define LAST_ARGUMENT 8U /* x8 carries the address of a returned object */

static uint32_t field(uint32_t word, unsigned low, unsigned width)
{
	return (word >> low) & ((1U << width) - 1);
}

static int64_t signed_field(uint32_t word, unsigned low, unsigned width)
{
	int64_t value = field(word, low, width);

	return value >> (width - 1) ? value - (INT64_C(1) << width) : value;
}

static void set_relative(struct insn *insn, enum insn_flow flow, int64_t words)
{
	insn->flow = flow;
	insn->target = insn->address + (uint64_t)(words * 4);
}

static bool classify_simulated(struct insn *insn, uint32_t word)
{
	if ((word & 0x7c000000) == 0x14000000) /* b, bl */
		set_relative(insn, word >> 31 ? FLOW_CALL : FLOW_JUMP, signed_field(word, 0, 26));
	else if ((word & 0xff000010) == 0x54000000 || (word & 0x7e000000) == 0x34000000)
		set_relative(insn, FLOW_BRANCH, signed_field(word, 5, 19)); /* b.cond, cbz, cbnz */
	else if ((word & 0x7e000000) == 0x36000000)			    /* tbz, tbnz */
		set_relative(insn, FLOW_BRANCH, signed_field(word, 5, 14));
	else if ((word & 0xfffffc1f) == 0xd65f0000) /* ret */
		insn->flow = FLOW_RETURN;
	else if ((word & 0xfffffc1f) == 0xd63f0000) /* blr */
		insn->flow = FLOW_CALL;
	else
		return (word & 0x1f000000) == 0x10000000; /* adr, adrp */
	return true;
}

static bool measure_stack(struct insn *insn, uint32_t word)
{
	bool to_sp = field(word, 0, 5) == SP, from_sp = field(word, 5, 5) == SP;

	if ((word & 0xffc00000) == 0xa9800000 && from_sp) { /* stp x, x, [sp, #-n]! */
		insn->stack_growth = (uint32_t)(-8 * signed_field(word, 15, 7));
		return true;
	}
	if ((word & 0xff800000) == 0xd1000000 && from_sp && to_sp) { /* sub sp, sp, #n */
		insn->stack_growth = field(word, 10, 12) << (12 * field(word, 22, 1));
		return true;
	}
	if ((word & 0x0a000000) == 0x08000000) /* a load or store: does it write its base back? */
		return !from_sp || (word & 0x3b800000) == 0x29000000 ||
		       (word & 0x3b000000) == 0x39000000;
	return !to_sp || (word & 0xfffff01f) == HINT;
}

/* Knows what a prologue is usually made of. */
static bool keeps_arguments(const struct insn *insn, uint32_t word)
{
	bool spare = field(word, 0, 5) > LAST_ARGUMENT && field(word, 0, 5) < LINK_REGISTER;

	return insn->stack_growth || (word & 0xfffff01f) == HINT ||
	       (word & 0x3bc00000) == 0x29000000 ||	       /* stp, no write-back */
	       (word & 0x3bc00000) == 0x39000000 ||	       /* str, no write-back */
	       (spare && (word & 0x1f000000) == 0x11000000) || /* add, sub; mov x29, sp */
	       (spare && (word & 0x1f000000) == 0x0a000000) || /* mov between registers */
	       (spare && (word & 0x1f000000) == 0x12000000) || /* and, mov with a constant */
	       (spare && (word & 0x3fc00000) == 0x39400000);   /* ldr, no write-back */
}

bool insn_decode_arm64(const uint8_t *code, size_t size, uint64_t address, struct insn *ret)
{
	uint32_t word;

	if (size < sizeof(word) || address % sizeof(word))
		return false;
	memcpy(&word, code, sizeof(word));
	*ret = (struct insn){.address = address, .size = sizeof(word)};

	if (classify_simulated(ret, word))
		ret->emulated = true;
	else if ((word & 0xfe000000) == 0xd6000000 || (word & 0xff000000) == 0x54000000)
		ret->flow = FLOW_UNKNOWN; /* br, and branches that the kernel refuses to probe */
	else if ((word & 0xffe0001f) == 0xd4200000 || word >> 16 == 0) /* brk, udf */
		ret->flow = FLOW_TRAP;
	else
		ret->stack_known = measure_stack(ret, word);
	ret->keeps_arguments = ret->stack_known && keeps_arguments(ret, word);
	return true;
}

/* adrp, some adds, and ldar or ldarb */
uint64_t insn_find_guard_arm64(const uint8_t *code, size_t size, uint64_t address)
{
	uint64_t registers[32] = {0};
	struct insn insn = {0};

	for (size_t at = 0; at < size && insn.flow == FLOW_NEXT &&
			    insn_decode_arm64(code + at, size - at, address + at, &insn);
	     at += insn.size) {
		uint32_t word;

		memcpy(&word, code + at, sizeof(word));

		uint64_t source = registers[field(word, 5, 5)], *to = &registers[field(word, 0, 5)];

		if ((word & 0x3ffffc00) == 0x08dffc00)
			return source;
		if ((word & 0x9f000000) == 0x90000000)
			*to = (insn.address & ~UINT64_C(0xfff)) +
			      (uint64_t)(signed_field(word, 5, 19) * 4 + field(word, 29, 2)) * 4096;
		else if ((word & 0xff800000) == 0x91000000)
			*to = source ? source + (field(word, 10, 12) << 12 * field(word, 22, 1))
				     : 0;
	}
	return 0;
}
