/*
 * What an operator's symbol does not tell. It joins name and overload with '_', so it cannot be
 * split again: add__Tensor is add_, but sum_dim_IntList is sum. Nor does it hold the return type.
 * The schemas do, and the library has them as strings such as
 * "aten::sum.dim_IntList(Tensor self, ...) -> Tensor".
 */
#pragma once

#include "base/names.h"
#include "target/elf_file.h"

/* A zeroed one is empty. */
struct schemas {
	struct names names; /* "name" or "name.overload" */
	VEC(bool) returns_object;
};

struct schema {
	size_t name_length;  /* how much of the joined name is the operator's own; 0: no schema fits
			      */
	bool returns_object; /* through a slot that the caller provides, and not in a register */
};

/* Adds every ATen schema among the strings in `data`. */
void schemas_collect(struct schemas *schemas, struct elf_bytes data);
void schemas_free(struct schemas *schemas);

struct schema schemas_find(const struct schemas *schemas, const char *joined, size_t length);

/* Whether an operator has that name, with any overload. */
bool schemas_have(const struct schemas *schemas, const char *name);
