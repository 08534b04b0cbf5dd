#include "target/libraries.h"

#include <errno.h>
#include <fcntl.h>

#include "target/mappings.h"

/* By name, or else by an address in its code. */
static int find_library(const struct mappings *mappings, const char *name, uint64_t address,
			struct library *library)
{
	const struct mapping *found = NULL;

	*library = (struct library){.fd = -1};
	vec_for_each (mapping, &mappings->list) {
		if (!found && mapping_is_code(mapping) &&
		    (name ? mapping_is_named(mapping, name)
			  : address >= mapping->start && address < mapping->end))
			found = mapping;
	}
	if (!found)
		return -ENOENT;
	library->path = xstrdup(found->path);
	vec_for_each (mapping, &mappings->list) {
		if (mapping_is_code(mapping) && mapping->inode == found->inode &&
		    strcmp(mapping->path, found->path) == 0)
			vec_push(&library->code, (struct code_mapping){mapping->start, mapping->end,
								       mapping->offset});
	}
	return 0;
}

int process_has_library(const struct process *process, const char *name)
{
	cleanup(mappings_free) struct mappings mappings;
	cleanup(library_close) struct library library = {.fd = -1};
	int error = mappings_read(process, &mappings);

	return error ? error : !find_library(&mappings, name, 0, &library);
}

int process_open_library_among(struct process *process, const struct mappings *mappings,
			       const char *name, uint64_t address, struct library *ret)
{
	int error = find_library(mappings, name, address, ret);

	if (!error) {
		ret->fd = mapping_open(process, ret->code.items[0].start, ret->code.items[0].end);
		error = ret->fd < 0 ? ret->fd : 0;
	}
	if (!error && process->memory < 0) {
		process->memory = process_open_memory(process);
		error = process->memory < 0 ? process->memory : 0;
	}
	if (error)
		library_close(ret);
	return error;
}

static int open_library(struct process *process, const char *name, uint64_t address,
			struct library *ret)
{
	cleanup(mappings_free) struct mappings mappings;
	int error = mappings_read(process, &mappings);

	*ret = (struct library){.fd = -1};
	return error ? error : process_open_library_among(process, &mappings, name, address, ret);
}

int process_open_library(struct process *process, const char *name, struct library *ret)
{
	return open_library(process, name, 0, ret);
}

int process_open_library_at(struct process *process, uint64_t address, struct library *ret)
{
	return open_library(process, NULL, address, ret);
}

void library_close(struct library *library)
{
	fd_close(&library->fd);
	free(library->path);
	library->path = NULL;
	vec_free(&library->code);
}

uint64_t library_address_of(const struct library *library, uint64_t offset)
{
	vec_for_each (mapping, &library->code) {
		if (offset - mapping->offset < mapping->end - mapping->start)
			return mapping->start + (offset - mapping->offset);
	}
	return 0;
}

uint64_t library_offset_of(const struct library *library, uint64_t address)
{
	vec_for_each (mapping, &library->code) {
		if (address >= mapping->start && address < mapping->end)
			return mapping->offset + (address - mapping->start);
	}
	return 0;
}
