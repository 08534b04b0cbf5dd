/* Where a function's arguments are when it is entered, worked out from its mangled name. */
#pragma once

#include <stdbool.h>

#include "input_records.h"

struct calling_convention {
	unsigned machine;      /* an ELF one */
	bool has_std_optional; /* what c10::OptionalArrayRef holds, which its name does not say */
};

/* The plan is not `known` if a type is new to us. */
struct call_plan arguments_plan(const char *symbol, bool returns_object,
				struct calling_convention convention);

/* A bit for each that holds an argument. */
unsigned arguments_float_registers(const struct call_plan *call);
