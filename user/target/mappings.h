/* What a process has in its address space. */
#pragma once

#include "target/process.h"

struct mapping {
	uint64_t start, end, offset, inode;
	const char *permissions; /* four letters, as in "r-xp" */
	const char *path;	 /* "" for none; any process can choose it freely */
};

struct mappings {
	char *text;
	VEC(struct mapping) list;
};

/* Reports nothing; mappings_free() is needed either way. */
int mappings_read(const struct process *process, struct mappings *ret);
void mappings_free(struct mappings *mappings);

static inline bool mapping_is_code(const struct mapping *mapping)
{
	return mapping->permissions[2] == 'x';
}

/* Whether it is of a file whose name starts so. */
static inline bool mapping_is_named(const struct mapping *mapping, const char *name)
{
	return mapping->path[0] == '/' && starts_with(strrchr(mapping->path, '/') + 1, name);
}

bool path_is_memfd(const char *path, const char *name);

/* Gives an O_PATH descriptor of the regular file that is mapped there. Needs root. */
int mapping_open(const struct process *process, uint64_t start, uint64_t end);
