/*
 * Looks exported symbols up in a process's memory, as its dynamic loader does. That needs neither a
 * file's name nor the file, so it finds a library that was renamed, replaced or linked in.
 */
#pragma once

#include "target/mappings.h"
#include "target/process.h"

/* A program or a library, as it is loaded. */
struct loaded_object {
	const struct process *process;
	uint64_t bias; /* is added to the addresses in its file */
	uint64_t hash_table, symbol_table, string_table;
};

struct loaded_symbol {
	uint64_t address, size; /* the address is 0 if the object does not define it */
};

/*
 * Walks the objects roughly in the order of their loading, beginning with the program. `*cursor`
 * starts at 0. The process's memory must be open.
 */
bool symbols_next_object(const struct process *process, const struct mappings *mappings,
			 size_t *cursor, struct loaded_object *ret);

struct loaded_symbol symbols_find(const struct loaded_object *object, const char *name);
