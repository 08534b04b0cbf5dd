/*
 * Tells which operators a process has ever run. Each has a static variable, and the byte that
 * guards it is set at the first call.
 */
#pragma once

#include "target/sites.h"

/* Its address, or 0. */
uint64_t guards_find(const struct elf_file *elf, uint64_t function);

/*
 * Says of each site whether its function has never run. One without a guard counts as having run,
 * and so do all if the guards cannot be read, which returns false.
 */
bool guards_find_idle(const struct process *process, const struct library *library,
		      const struct site *sites, size_t count, bool *is_idle);
