#include "target/counters.h"

#include "target/python_objects.h"

#define TUPLE_ITEMS(minor) ((minor) >= 14 ? 32 : 24)
#define FRAME_GLOBALS(minor) ((minor) < 11 ? 48 : (minor) == 11 ? 8 : 24)
#define DIGITS 24
#define DIGIT_BITS 30
#define MAX_VARIABLES 4096

static bool is_counter(const char *name)
{
	static const char *const ENDINGS[] = {"step",  "iter",	    "iteration",
					      "epoch", "batch_idx", "batch_index"};

	for (size_t i = 0; i < ARRAY_SIZE(ENDINGS); i++) {
		if (ends_with(name, ENDINGS[i]) && !starts_with(name, "max") &&
		    !starts_with(name, "num") && !strstr(name, "_per_"))
			return true;
	}
	return strcmp(name, "i") == 0 || strcmp(name, "index") == 0 || strcmp(name, "idx") == 0;
}

/* Only from 0 to 2^30. From 3.12 the count of digits shares its word with the sign. */
static void write_variable(FILE *out, const struct python *python, uint64_t name, uint64_t value)
{
	cleanup_free char *text =
		python_has_type(python, value, "int") && python_has_type(python, name, "str")
			? python_read_string(python, name)
			: NULL;
	uint64_t size = python_peek(python, value + OBJECT_SIZE);
	uint64_t digits = python->minor < 12 ? size : (size & 3) == 2 ? UINT64_MAX : size >> 3;

	if (text && is_counter(text) && digits <= 1)
		fprintf(out, ", %s = %u", text,
			digits ? (unsigned)python_peek(python, value + DIGITS) % (1U << DIGIT_BITS)
			       : 0);
}

static void write_locals(FILE *out, const struct python *python, const struct running_frame *frame)
{
	/* co_varnames, and from 3.11 co_localsplusnames, lie just ahead of the file's name. */
	uint64_t names = python_peek(python, frame->frame.code + python->layout.code_file -
						     (python->minor < 11 ? 32 : 16));
	uint64_t count = python_has_type(python, names, "tuple")
				 ? python_peek(python, names + OBJECT_SIZE)
				 : 0;

	for (uint64_t i = 0; i < min_u64(count, MAX_VARIABLES); i++)
		write_variable(
			out, python,
			python_peek(python, names + TUPLE_ITEMS(python->minor) + 8 * i),
			UNTAGGED(python_peek(python, frame->address + python->layout.frame_locals +
							     8 * i)));
}

static void write_globals(FILE *out, const struct python *python, const struct running_frame *frame)
{
	dict_items globals = {0};

	python_list_dict(python, python_peek(python, frame->address + FRAME_GLOBALS(python->minor)),
			 MAX_VARIABLES, &globals);
	vec_for_each (item, &globals)
		write_variable(out, python, item->key, item->value);
	vec_free(&globals);
}

void counters_write(FILE *out, const struct python *python, const struct running_frame *frame,
		    bool is_module)
{
	if (is_module)
		write_globals(out, python, frame);
	else
		write_locals(out, python, frame);
}
