/*
 * Operator names. A symbol joins name and overload with '_', so it cannot be split again:
 * add__Tensor is add_, but sum_dim_IntList is sum. The schemas, which the library holds as
 * strings such as "aten::sum.dim_IntList(Tensor self, ...) -> Tensor", tell where to split.
 */
#pragma once

#include "base/names.h"
#include "target/elf_file.h"

/* Adds the "name" or "name.overload" of every ATen schema among the strings in `data`. */
void schemas_collect(struct names *schemas, struct elf_bytes data);

/* How many bytes of a joined name are the operator's own name; 0 if no schema fits. */
size_t schemas_name_length(const struct names *schemas, const char *joined, size_t length);
