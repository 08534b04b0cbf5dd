#include "target/classes.h"

#include "stack_records.h"

#define MAX_CLASSES 65536

void classes_free(struct classes *classes)
{
	names_free(&classes->names);
	map_free(&classes->by_address);
}

static uint32_t read_name(struct classes *classes, uint64_t pointer)
{
	uint64_t name;
	char text[1024];

	if (process_read(classes->process, pointer, &name, sizeof(name)) ||
	    process_read_string(classes->process, name, text, sizeof(text)))
		return NAME_NONE;

	const char *plain =
		text + (text[0] == '*'); /* marks a C++ class that is local to its file */

	return names_add(&classes->names, plain, strlen(plain));
}

/* The word before a vtable points to a type_info, whose second word points to the name. */
static uint32_t read_cxx_name(struct classes *classes, uint64_t vtable)
{
	uint64_t type_info;

	return process_read(classes->process, vtable - 8, &type_info, sizeof(type_info))
		       ? NAME_NONE
		       : read_name(classes, type_info + 8);
}

static uint32_t look_up(struct classes *classes, uint64_t address,
			uint32_t (*read)(struct classes *, uint64_t))
{
	const uint64_t *known = map_find(&classes->by_address, address);

	if (known)
		return (uint32_t)*known;
	if (!address || classes->by_address.count == MAX_CLASSES)
		return NAME_NONE;

	uint32_t name = read(classes, address);

	*map_at(&classes->by_address, address) = name;
	return name;
}

uint32_t classes_of_vtable(struct classes *classes, uint64_t vtable)
{
	return look_up(classes, vtable, read_cxx_name);
}

uint32_t classes_of_python_type(struct classes *classes, uint64_t type)
{
	return type ? look_up(classes, type + TYPE_NAME, read_name) : NAME_NONE;
}
