/* Finds the function in CPython that every garbage collection runs through. */
#pragma once

#include "target/elf_file.h"

/* Its address, or 0. */
uint64_t collector_find(const struct elf_file *elf);
