/* CPython's three encodings of "which line is this instruction on". */
#pragma once

#include "target/elf_file.h"

/* How far past its code's first line the instruction at byte `offset` lies, modulo 2^32. */
uint32_t python_lines_advance(unsigned minor, struct elf_bytes table, int64_t offset);
