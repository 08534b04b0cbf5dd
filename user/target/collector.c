/*
 * It is gc_collect_main() in most versions, which stripping leaves without a name. But the exported
 * PyGC_Collect() calls it, directly or through one wrapper. In builds of 3.9 to 3.14 by Debian,
 * conda-forge and pyenv it has over 600 instructions, and a wrapper under 50.
 */
#include "target/collector.h"

#include "target/flow.h"

#define FEWEST_INSNS 300
#define MAX_DEPTH 2
#define MAX_CALLEES 64

static bool is_exported(const struct elf_file *elf, uint64_t function)
{
	struct elf_symbol symbol;

	for (size_t cursor = 0; elf_file_next_symbol(elf, &cursor, &symbol);) {
		if (symbol.address == function)
			return true;
	}
	return false;
}

/* Of the private ones, if it is large enough. Adds what they call to `next`. */
static uint64_t largest_of(const struct elf_file *elf, const flow_addresses *functions,
			   flow_addresses *next)
{
	uint64_t largest = 0;
	int most = FEWEST_INSNS;

	for (size_t i = 0; i < min_u64(functions->count, MAX_CALLEES); i++) {
		uint64_t function = functions->items[i];
		int size = is_exported(elf, function) ? 0 : flow_survey(elf, function, next);

		if (size > most) {
			most = size;
			largest = function;
		}
	}
	return largest;
}

uint64_t collector_find(const struct elf_file *elf)
{
	flow_addresses levels[MAX_DEPTH + 1] = {0};
	struct elf_symbol symbol;
	uint64_t found = 0;

	for (size_t cursor = 0; elf_file_next_symbol(elf, &cursor, &symbol);) {
		if (strcmp(symbol.name, "PyGC_Collect") == 0) {
			flow_survey(elf, symbol.address, &levels[0]);
			break;
		}
	}
	for (int depth = 0; depth < MAX_DEPTH && !found; depth++)
		found = largest_of(elf, &levels[depth], &levels[depth + 1]);
	for (size_t i = 0; i < ARRAY_SIZE(levels); i++)
		vec_free(&levels[i]);
	return found;
}
