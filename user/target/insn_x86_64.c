/*
 * x86-64. The kernel emulates relative jumps, relative calls and `push reg` under a probe
 * (arch/x86/kernel/uprobes.c). Anything else, `ret` and `endbr64` included, is single-stepped,
 * which in a virtual machine costs over ten times as much.
 */
#include <capstone/capstone.h>
#include <string.h>

#include "base/util.h"
#include "target/insn.h"

#define LONGEST_INSN 15
#define CACHE_BITS 15

/* Without Capstone's details, which would double the time: the bytes tell the rest. */
static const cs_insn *disassemble(const uint8_t *code, size_t size, uint64_t address)
{
	static csh handle;
	static cs_insn *decoded;

	if (!decoded && cs_open(CS_ARCH_X86, CS_MODE_64, &handle) == CS_ERR_OK)
		decoded = cs_malloc(handle);
	return decoded && cs_disasm_iter(handle, &code, &size, &address, decoded) ? decoded : NULL;
}

static bool is_rex(uint8_t byte)
{
	return (byte & 0xf0) == 0x40;
}

static bool is_prefix(uint8_t byte)
{
	return is_rex(byte) || byte == 0x2e || byte == 0x3e || byte == 0x66 || byte == 0x67 ||
	       byte == 0xf2 || byte == 0xf3;
}

/* The signed number of `width` bytes that the instruction ends in. */
static int32_t last_number(const struct insn *insn, const uint8_t *code, size_t width)
{
	int32_t number = code[insn->size - 1] - (code[insn->size - 1] & 0x80 ? 0x100 : 0);

	if (width == 4)
		memcpy(&number, code + insn->size - 4, 4);
	return number;
}

static void set_relative(struct insn *insn, const uint8_t *code, enum insn_flow flow, size_t width)
{
	if (width == 4 && insn->size < 5) { /* 16-bit form */
		insn->flow = FLOW_UNKNOWN;
		return;
	}
	insn->flow = flow;
	insn->target =
		insn->address + insn->size + (uint64_t)(int64_t)last_number(insn, code, width);
	/* Prefixed ones, such as the padded call of __tls_get_addr, are refused or stepped. */
	insn->emulated = !is_prefix(code[0]);
}

static bool classify_relative(struct insn *insn, const uint8_t *code)
{
	size_t at = 0;

	while (at + 1 < insn->size && is_prefix(code[at]))
		at++;

	uint8_t opcode = code[at];

	if (opcode == 0xe8) {
		set_relative(insn, code, FLOW_CALL, 4);
	} else if (opcode == 0xe9 || opcode == 0xeb) {
		set_relative(insn, code, FLOW_JUMP, opcode == 0xe9 ? 4 : 1);
	} else if ((opcode & 0xf0) == 0x70) {
		set_relative(insn, code, FLOW_BRANCH, 1);
	} else if (opcode == 0x0f && at + 1 < insn->size && (code[at + 1] & 0xf0) == 0x80) {
		set_relative(insn, code, FLOW_BRANCH, 4);
	} else if ((opcode & 0xfc) == 0xe0) { /* loop, jrcxz */
		set_relative(insn, code, FLOW_BRANCH, 1);
		insn->emulated = false;
	} else {
		return false;
	}
	return true;
}

static bool is_push_register(const uint8_t *code, size_t size)
{
	return (code[size - 1] & 0xf8) == 0x50 && (size == 1 || (size == 2 && code[0] == 0x41));
}

/* movsd xmmN to [rsp + offset] or [rbp + offset] */
static void classify_float_save(struct insn *insn, const uint8_t *code)
{
	if (insn->size < 5 || memcmp(code, "\xf2\x0f\x11", 3) != 0)
		return;

	unsigned mode = code[3] >> 6, base = code[3] & 7;
	bool from_sp = base == 4 && code[4] == 0x24;

	insn->float_save.happens = mode != 3 && (from_sp || (base == 5 && mode != 0));
	insn->float_save.from_frame_pointer = !from_sp;
	insn->float_save.number = code[3] >> 3 & 7;
	insn->float_save.offset = mode ? last_number(insn, code, mode == 1 ? 1 : 4) : 0;
}

/* Of a move or the like, by its first operand: a spare register, or a place in its own frame. */
static bool spares_arguments(const char *operands)
{
	static const char *const SPARE[] = {"rax", "eax", "al", "rbx", "ebx",
					    "rbp", "ebp", "r1", "xmm"};
	const char *place = memchr(operands, '[', strcspn(operands, ","));

	for (size_t i = 0; i < ARRAY_SIZE(SPARE); i++) {
		if (starts_with(operands, SPARE[i]))
			return true;
	}
	return place && (starts_with(place, "[rsp") || starts_with(place, "[rbp - "));
}

/* sub rsp, n */
static uint32_t room_made(const struct insn *insn, const uint8_t *code)
{
	bool is_short = insn->size == 4 && memcmp(code, "\x48\x83\xec", 3) == 0;
	bool is_long = insn->size == 7 && memcmp(code, "\x48\x81\xec", 3) == 0;
	int32_t bytes = is_short || is_long ? last_number(insn, code, is_long ? 4 : 1) : 0;

	return bytes > 0 ? (uint32_t)bytes : 0;
}

static bool decode(const uint8_t *code, size_t size, uint64_t address, struct insn *ret)
{
	const cs_insn *decoded = disassemble(code, size, address);

	if (!decoded)
		return false;
	*ret = (struct insn){.address = address, .size = (uint8_t)decoded->size};
	if (classify_relative(ret, code))
		return true;

	switch (decoded->id) {
	case X86_INS_RET:
		ret->flow = FLOW_RETURN;
		break;
	case X86_INS_CALL:
		ret->flow = FLOW_CALL;
		break;
	case X86_INS_JMP:
	case X86_INS_LJMP:
	case X86_INS_RETF:
	case X86_INS_RETFQ:
		ret->flow = FLOW_UNKNOWN;
		break;
	case X86_INS_UD2:
	case X86_INS_INT3:
	case X86_INS_HLT:
		ret->flow = FLOW_TRAP;
		break;
	case X86_INS_PUSH:
		ret->emulated = is_push_register(code, ret->size);
		ret->stack_growth = ret->emulated ? 8 : 0;
		break;
	case X86_INS_SUB:
		ret->stack_growth = room_made(ret, code);
		break;
	case X86_INS_MOV:
	case X86_INS_MOVABS:
	case X86_INS_MOVAPS:
	case X86_INS_MOVQ:
	case X86_INS_MOVSD:
	case X86_INS_MOVZX:
	case X86_INS_LEA:
	case X86_INS_XOR:
		ret->stack_known = !memmem(decoded->op_str, strnlen(decoded->op_str, 3), "sp", 2);
		ret->keeps_arguments = spares_arguments(decoded->op_str);
		break;
	case X86_INS_ENDBR64:
	case X86_INS_NOP:
	case X86_INS_CMP:
	case X86_INS_TEST:
		ret->stack_known = ret->keeps_arguments = true;
		break;
	default:
		break;
	}
	if (ret->stack_growth)
		ret->stack_known = ret->keeps_arguments = true;
	classify_float_save(ret, code);
	ret->uses_floats = strstr(decoded->op_str, "mm");
	ret->changes_sp = decoded->id == X86_INS_PUSH || decoded->id == X86_INS_POP ||
			  strncmp(decoded->op_str, "rsp", 3) == 0;
	ret->changes_frame_pointer = strncmp(decoded->op_str + 1, "bp", 2) == 0;
	ret->reads_canary = code[0] == 0x64 && strstr(decoded->op_str, "fs:[0x28]");
	return true;
}

/*
 * Operators are made from one template, so a few thousand distinct instructions make up nearly
 * all of them. No instruction is a prefix of another, so equal bytes are the same instruction.
 */
bool insn_decode_x86_64(const uint8_t *code, size_t size, uint64_t address, struct insn *ret)
{
	static struct known {
		uint8_t bytes[LONGEST_INSN];
		struct insn insn;
	} cache[1 << CACHE_BITS];
	uint32_t head;

	if (size < LONGEST_INSN)
		return decode(code, size, address, ret);
	memcpy(&head, code, sizeof(head));

	struct known *known = &cache[head * 2654435761U >> (32 - CACHE_BITS)];

	if (known->insn.size && memcmp(known->bytes, code, known->insn.size) == 0) {
		*ret = known->insn;
		ret->target += address - ret->address;
		ret->address = address;
		return true;
	}
	if (!decode(code, size, address, ret))
		return false;
	memcpy(known->bytes, code, ret->size);
	known->insn = *ret;
	return true;
}

/* movzx r32, byte [rip + n] or mov r8, [rip + n] */
uint64_t insn_find_guard_x86_64(const uint8_t *code, size_t size, uint64_t address)
{
	struct insn insn = {0};

	for (size_t at = 0; at < size && insn.flow == FLOW_NEXT &&
			    insn_decode_x86_64(code + at, size - at, address + at, &insn);
	     at += insn.size) {
		const uint8_t *opcode = code + at + is_rex(code[at]), *end = code + at + insn.size;

		if (((end - opcode == 7 && opcode[0] == 0x0f && opcode[1] == 0xb6) ||
		     (end - opcode == 6 && opcode[0] == 0x8a)) &&
		    (end[-5] & 0xc7) == 0x05)
			return insn.address + insn.size +
			       (uint64_t)(int64_t)last_number(&insn, code + at, 4);
	}
	return 0;
}
