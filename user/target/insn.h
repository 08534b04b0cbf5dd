/* What choosing a probe site needs to know about an instruction. One file per architecture. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum insn_flow {
	FLOW_NEXT,    /* goes on to the next instruction */
	FLOW_CALL,    /* so does this, unless the callee never returns */
	FLOW_BRANCH,  /* to `target` or the next */
	FLOW_JUMP,    /* to `target` */
	FLOW_RETURN,  /* leaves the function */
	FLOW_TRAP,    /* goes nowhere */
	FLOW_UNKNOWN, /* to a place that only running it would tell */
};

struct insn {
	uint64_t address;
	uint64_t target;
	uint32_t stack_growth; /* bytes, where `stack_known` */
	uint8_t size;
	uint8_t flow;
	bool emulated;	      /* the kernel need not single-step a probe here */
	bool stack_known;     /* moves the stack pointer by `stack_growth`, if at all */
	bool keeps_arguments; /* leaves every argument register as it is */
	bool uses_floats;
	struct {
		bool happens, from_frame_pointer;
		uint8_t number;
		int32_t offset;
	} float_save; /* of a floating-point register, onto the stack */
	bool changes_sp, changes_frame_pointer;
	bool reads_canary; /* part of the stack protector */
};

/* Returns false if the bytes are no instruction that we know. */
typedef bool insn_decoder(const uint8_t *code, size_t size, uint64_t address, struct insn *ret);

insn_decoder insn_decode_x86_64;
insn_decoder insn_decode_arm64;

/* The address of the first static byte that this code loads before it branches, or 0. */
uint64_t insn_find_guard_x86_64(const uint8_t *code, size_t size, uint64_t address);
uint64_t insn_find_guard_arm64(const uint8_t *code, size_t size, uint64_t address);
