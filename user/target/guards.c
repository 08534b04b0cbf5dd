#include "target/guards.h"

#include <elf.h>

#include "target/insn.h"

#define MAX_PROLOGUE_BYTES 1024

/* They lie together, within a tenth of this. */
#define MAX_SPREAD_BYTES (8U << 20)

uint64_t guards_find(const struct elf_file *elf, uint64_t function)
{
	struct elf_bytes code = elf_file_code(elf, function);

	return (elf_file_machine(elf) == EM_X86_64 ? insn_find_guard_x86_64
						   : insn_find_guard_arm64)(
		code.data, min_u64(code.size, MAX_PROLOGUE_BYTES), function);
}

static uint64_t guard_of(const struct library *library, const struct site *site)
{
	return library_address_of(library, site->offset) + (uint64_t)(int64_t)site->guard_distance;
}

bool guards_find_idle(const struct process *process, const struct library *library,
		      const struct site *sites, size_t count, bool *is_idle)
{
	uint64_t first = UINT64_MAX, last = 0;

	for (const struct site *site = sites; site < sites + count; site++) {
		if (site->guard_distance) {
			first = min_u64(first, guard_of(library, site));
			last = max_u64(last, guard_of(library, site));
		}
	}

	bool are_near = first <= last && last - first < MAX_SPREAD_BYTES;
	cleanup_free uint8_t *bytes = are_near ? xcalloc(last - first + 1, 1) : NULL;
	bool were_read = bytes && !process_read(process, first, bytes, last - first + 1);

	for (size_t i = 0; i < count; i++)
		is_idle[i] = were_read && sites[i].guard_distance &&
			     !bytes[guard_of(library, &sites[i]) - first];
	return were_read;
}
