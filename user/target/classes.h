/* The names of classes in the target, each read once. */
#pragma once

#include "base/map.h"
#include "base/names.h"
#include "target/process.h"

/* Starts zeroed, but for `process`. */
struct classes {
	const struct process *process;
	struct names names;
	struct map by_address;
};

void classes_free(struct classes *classes);

/* Each gives an index into `names`, or NAME_NONE if it cannot be read. A C++ name is mangled. */
uint32_t classes_of_vtable(struct classes *classes, uint64_t vtable);
uint32_t classes_of_python_type(struct classes *classes, uint64_t type);
