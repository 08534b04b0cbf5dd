/*
 * Tells which operators a process has ever run. Each has a static variable, and the byte that
 * guards it is set at the first call. This decides the order of probes and when steps count as
 * unprobed again, and never which operators are probed.
 */
#pragma once

#include "target/sites.h"

/* Its address, or 0. */
uint64_t guards_find(const struct elf_file *elf, uint64_t function);

/* Lists the sites' offsets, first those in functions that have never run. Returns how many those
 * are. */
size_t guards_list_idle_first(const struct process *process, const struct library *library,
			      const struct site *sites, size_t count, uint64_t *offsets);
