#include "target/environment.h"

#include "target/symbols.h"

#define MAX_ENVIRONMENT_BYTES (8U << 20)
#define MAX_VARIABLES 65536
/* The kernel's limit for one variable. */
#define MAX_ENTRY_BYTES (128U << 10)
#define USUAL_ENTRY_BYTES 256
/* setenv() may free the array while it is being read. */
#define ATTEMPTS 3

static uint64_t read_pointer(const struct process *process, uint64_t address)
{
	uint64_t value;

	return address && !process_read(process, address, &value, sizeof(value)) ? value : 0;
}

/* A program that names the variable has its own copy of it, and libc's then stays null. */
static uint64_t find_variable(const struct process *process, const struct mappings *mappings)
{
	struct loaded_object object;

	for (size_t cursor = 0; symbols_next_object(process, mappings, &cursor, &object);) {
		uint64_t variable = symbols_find(&object, "__environ").address;

		if (read_pointer(process, variable))
			return variable;
	}
	return 0;
}

static bool copy_entries(const struct process *process, uint64_t array, FILE *out)
{
	cleanup_free char *entry = xcalloc(MAX_ENTRY_BYTES, 1);

	for (uint64_t i = 0, address; i < MAX_VARIABLES && ftell(out) < MAX_ENVIRONMENT_BYTES;
	     i++) {
		if (process_read(process, array + i * sizeof(address), &address, sizeof(address)))
			return false;
		if (!address)
			return true;
		if (process_read_string(process, address, entry, USUAL_ENTRY_BYTES) &&
		    process_read_string(process, address, entry, MAX_ENTRY_BYTES))
			return false;
		if (!strchr(entry, '='))
			return false;
		fwrite(entry, 1, strlen(entry) + 1, out);
	}
	return false;
}

static void read_live(struct environment *environment, const struct process *process,
		      const struct mappings *mappings)
{
	uint64_t variable = find_variable(process, mappings);

	for (int attempt = 0; variable && attempt < ATTEMPTS && !environment->is_known; attempt++) {
		uint64_t array = read_pointer(process, variable);
		struct text_buffer buffer;

		environment->is_known = copy_entries(process, array, text_buffer_open(&buffer)) &&
					read_pointer(process, variable) == array;
		free(environment->entries);
		environment->entries = text_buffer_close(&buffer);
		environment->size = environment->is_known ? buffer.size : 0;
	}
}

/* A title that was written over the variables leaves NULs, spaces or words without a value. */
static bool is_intact(const char *entries, size_t size)
{
	for (size_t at = 0; at < size; at += strlen(entries + at) + 1) {
		if (!strchr(entries + at, '='))
			return false;
	}
	return true;
}

void environment_read(struct environment *environment, const struct process *process,
		      const struct mappings *mappings)
{
	cleanup_free char *initial = NULL;
	size_t size;

	*environment = (struct environment){0};
	read_live(environment, process, mappings);
	if (process_read_file(process, "environ", MAX_ENVIRONMENT_BYTES, &initial, &size) ||
	    !is_intact(initial, size))
		return;
	environment->entries = xreallocarray(environment->entries, environment->size + size + 1, 1);
	memcpy(environment->entries + environment->size, initial, size + 1);
	environment->size += size;
	environment->is_known = true;
}

void environment_free(struct environment *environment)
{
	free(environment->entries);
	*environment = (struct environment){0};
}

const char *environment_get(const struct environment *environment, const char *name)
{
	size_t length = strlen(name);

	for (size_t at = 0; at < environment->size; at += strlen(environment->entries + at) + 1) {
		const char *entry = environment->entries + at;

		if (strncmp(entry, name, length) == 0 && entry[length] == '=')
			return entry[length + 1] ? entry + length + 1 : NULL;
	}
	return NULL;
}
