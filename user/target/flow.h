/* Chooses the instructions of a function on which to put probes. */
#pragma once

#include "base/vec.h"
#include "input_records.h"
#include "target/elf_file.h"
#include "target/insn.h"

#define FLOW_MAX_EXITS 8

struct flow_point {
	uint64_t address;
	uint32_t stack_used; /* of an entry: how far the stack pointer has moved by then */
	bool emulated;
};

enum flow_exit_kind {
	/* Once the function's real work, which is a call, is over. */
	EXIT_AFTER_CALLS,
	/* As late as an emulated instruction allows, though a call may follow. */
	EXIT_LATE,
	/* The returns themselves. */
	EXIT_RETURNS,
	/*
	 * For each return, a point with no call on any way there. These need not exclude each
	 * other: the last that a call passes is the one.
	 */
	EXIT_LAST_COUNTS,
};

/* NULL for an architecture that we cannot read. */
insn_decoder *flow_decoder(const struct elf_file *elf);

/* A point that every call passes once; if asked, with the arguments still in their registers. */
int flow_find_entry(const struct elf_file *elf, uint64_t function, bool with_arguments,
		    struct flow_point *ret);

/*
 * Points of which every call that returns passes exactly one, once. Returns their number, or
 * -ENOEXEC if the function's flow cannot be followed.
 */
int flow_find_exits(const struct elf_file *elf, uint64_t function, enum flow_exit_kind kind,
		    struct flow_point ret[FLOW_MAX_EXITS]);

/*
 * Both, with EXIT_AFTER_CALLS, for a function that is called all the time; `exits` may be NULL. Its
 * entry is the first branch where that can be, as emulating a `push` means a write to the process.
 */
int flow_find_busy(const struct elf_file *elf, uint64_t function, bool with_arguments,
		   struct flow_point *entry, struct flow_point *exits);

/* The function's first branch, and the floating-point arguments that it has saved by then. */
int flow_find_saved_floats(const struct elf_file *elf, uint64_t function, struct flow_point *point,
			   struct float_plan *plan);

/* The first emulated instruction in a straight line from a return address, which is untrusted. */
int flow_find_after_call(const struct elf_file *elf, uint64_t address, struct flow_point *ret);

typedef VEC(uint64_t) flow_addresses;

/*
 * Adds the functions that this one calls, or jumps to, by their addresses. Returns how many
 * instructions it has, not counting cold parts, or -ENOEXEC if its flow cannot be followed.
 */
int flow_survey(const struct elf_file *elf, uint64_t function, flow_addresses *callees);
