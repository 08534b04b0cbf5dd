#include "target/python_objects.h"

/* These have not moved in any supported version. */
#define DICT_KEYS 32
#define MODULE_DICT 16

#define MAX_NAMES 65536
/* sys.modules lies within so much of the interpreter's state, at a place that varies. */
#define SEARCHED_WORDS 2048
#define LOWEST_ADDRESS 65536

bool python_has_type(const struct python *python, uint64_t object, const char *type_name)
{
	uint64_t type = python_peek(python, object + OBJECT_TYPE);
	char name[16];

	return type &&
	       !process_read_string(python->process, python_peek(python, type + TYPE_NAME), name,
				    sizeof(name)) &&
	       strcmp(name, type_name) == 0;
}

/* Where a dict's entries are. Each ends in a key and a value. */
struct entries {
	uint64_t first, count, words_each;
};

/* The keys object: a count of slots at 8, of entries at 32, and from 40 an index for each slot. */
static struct entries entries_until_3_10(const struct python *python, uint64_t keys)
{
	uint64_t slots = python_peek(python, keys + 8);
	uint64_t index_bytes = slots <= 0xff ? 1 : slots <= 0xffff ? 2 : 4;

	return (struct entries){keys + 40 + slots * index_bytes, python_peek(python, keys + 32), 3};
}

/* The same at 8, 24 and 32, but the first word holds bytes, and a dict of names keeps no hashes. */
static struct entries entries_from_3_11(const struct python *python, uint64_t keys)
{
	uint64_t sizes = python_peek(python, keys + 8);
	uint64_t index_bytes_log2 = sizes >> 8 & 31, has_only_names = sizes >> 16 & 0xff;

	return (struct entries){keys + 32 + (UINT64_C(1) << index_bytes_log2),
				python_peek(python, keys + 24), has_only_names ? 2 : 3};
}

void python_list_dict(const struct python *python, uint64_t dict, size_t most, dict_items *items)
{
	if (!python_has_type(python, dict, "dict"))
		return;

	uint64_t keys = python_peek(python, dict + DICT_KEYS);
	struct entries entries = python->minor < 11 ? entries_until_3_10(python, keys)
						    : entries_from_3_11(python, keys);
	size_t count = min_u64(entries.count, most) * entries.words_each;
	cleanup_free uint64_t *words = xcalloc(count, sizeof(*words));

	if (process_read(python->process, entries.first, words, count * sizeof(*words)))
		return;
	for (size_t end = entries.words_each; end <= count; end += entries.words_each) {
		if (words[end - 2] && words[end - 1]) /* a deleted entry has neither */
			vec_push(items, (struct dict_item){words[end - 2], words[end - 1]});
	}
}

static bool is_text(const struct python *python, uint64_t string, const char *text)
{
	if (python_peek(python, string + OBJECT_SIZE) != strlen(text))
		return false;

	cleanup_free char *found = python_read_string(python, string);

	return found && strcmp(found, text) == 0;
}

static uint64_t look_up(const struct python *python, uint64_t dict, size_t most, const char *name)
{
	dict_items items = {0};
	uint64_t value = 0;

	python_list_dict(python, dict, most, &items);
	for (size_t i = 0; i < items.count && !value; i++)
		value = is_text(python, items.items[i].key, name) ? items.items[i].value : 0;
	vec_free(&items);
	return value;
}

/* It is the dict that begins with "sys". */
static uint64_t find_sys_modules(const struct python *python)
{
	uint64_t words[SEARCHED_WORDS] = {0};

	/* In pieces, because an old interpreter's state is smaller, and may end its mapping. */
	for (size_t at = 0, piece = 64; at < SEARCHED_WORDS; at += piece) {
		if (process_read(python->process, python->interpreter + at * sizeof(*words),
				 words + at, piece * sizeof(*words)))
			return 0;
		for (size_t i = at; i < at + piece; i++) {
			if (words[i] >= LOWEST_ADDRESS && words[i] % 8 == 0 &&
			    look_up(python, words[i], 1, "sys"))
				return words[i];
		}
	}
	return 0;
}

uint64_t python_find_module(const struct python *python, const char *name)
{
	return look_up(python, find_sys_modules(python), MAX_NAMES, name);
}

uint64_t python_module_global(const struct python *python, uint64_t module, const char *name)
{
	return module ? look_up(python, python_peek(python, module + MODULE_DICT), MAX_NAMES, name)
		      : 0;
}

char *python_module_text(const struct python *python, uint64_t module, const char *name)
{
	uint64_t value = python_module_global(python, module, name);

	return python_has_type(python, value, "str") ? python_read_string(python, value) : NULL;
}

bool python_is_in_function(const struct python *python, const char *name, const char *file)
{
	struct python_frame frame = python_find_running(python, name);
	cleanup(python_code_free) struct python_code code = {0};

	return frame.check && !python_read_code(python, &frame, &code) &&
	       ends_with(code.file, file);
}
