// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The CPU allocator tells its reporter of every block, whether or not a profiler is listening. */
#include "ring.h"

SEC("?uprobe")
int on_memory(struct registers *regs)
{
	struct rec_memory *record = reserve_bulk(sizeof(*record), REC_MEMORY);

	if (!record)
		return 0;
	record->is_free = PROBE_ADDRESS(regs) != settings.allocate;
	record->address = SECOND_ARGUMENT(regs);
	record->size = THIRD_ARGUMENT(regs);
	submit(record);
	return 0;
}
