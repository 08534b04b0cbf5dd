#include "target/symbols.h"

#include <elf.h>

/* Real objects have a small part of each of these. */
#define MAX_MAPPINGS 65536
#define MAX_SEGMENTS 32
#define MAX_DYNAMIC_ENTRIES 256
#define MAX_CHAIN_LENGTH 64
#define MAX_NAME_BYTES 64
/* An object's code is among its first few mappings. */
#define MAPPINGS_BEFORE_CODE 3

/* Data files are passed over, since reading one could make the process fetch it. */
static bool begins_object(const struct mappings *mappings, size_t index)
{
	const struct mapping *first = &mappings->list.items[index];

	if (first->offset || first->path[0] != '/' || first->permissions[0] != 'r')
		return false;
	for (size_t i = index; i < mappings->list.count && i <= index + MAPPINGS_BEFORE_CODE; i++) {
		if (mappings->list.items[i].inode == first->inode &&
		    mapping_is_code(&mappings->list.items[i]))
			return true;
	}
	return false;
}

static bool read_dynamic_section(struct loaded_object *object, const Elf64_Phdr *segment)
{
	Elf64_Dyn entries[MAX_DYNAMIC_ENTRIES];
	size_t count = min_u64(segment->p_memsz / sizeof(*entries), MAX_DYNAMIC_ENTRIES);

	if (process_read(object->process, object->bias + segment->p_vaddr, entries,
			 count * sizeof(*entries)))
		return false;
	for (size_t i = 0; i < count && entries[i].d_tag != DT_NULL; i++) {
		uint64_t address = entries[i].d_un.d_ptr;

		/* glibc adds the bias in place, and musl does not. */
		address += address < object->bias ? object->bias : 0;
		if (entries[i].d_tag == DT_GNU_HASH)
			object->hash_table = address;
		else if (entries[i].d_tag == DT_SYMTAB)
			object->symbol_table = address;
		else if (entries[i].d_tag == DT_STRTAB)
			object->string_table = address;
	}
	return object->hash_table && object->symbol_table && object->string_table;
}

static bool read_object(const struct process *process, uint64_t start, struct loaded_object *ret)
{
	const Elf64_Phdr *dynamic = NULL, *first = NULL;
	Elf64_Phdr segments[MAX_SEGMENTS];
	Elf64_Ehdr header;

	if (process_read(process, start, &header, sizeof(header)) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phnum > MAX_SEGMENTS ||
	    process_read(process, start + header.e_phoff, segments,
			 header.e_phnum * sizeof(*segments)))
		return false;
	for (const Elf64_Phdr *each = segments; each < segments + header.e_phnum; each++) {
		if (each->p_type == PT_LOAD && !first)
			first = each;
		if (each->p_type == PT_DYNAMIC)
			dynamic = each;
	}
	if (!first || !dynamic)
		return false;
	*ret = (struct loaded_object){process, .bias = start - (first->p_vaddr - first->p_offset)};
	return read_dynamic_section(ret, dynamic);
}

/* The program lies lowest, and libraries are loaded from the top down. */
bool symbols_next_object(const struct process *process, const struct mappings *mappings,
			 size_t *cursor, struct loaded_object *ret)
{
	size_t count = mappings->list.count;

	while (*cursor < min_u64(count, MAX_MAPPINGS)) {
		size_t index = *cursor ? count - *cursor : 0;

		++*cursor;
		if (begins_object(mappings, index) &&
		    read_object(process, mappings->list.items[index].start, ret))
			return true;
	}
	return false;
}

static uint32_t gnu_hash(const char *name)
{
	uint32_t hash = 5381;

	for (; *name; name++)
		hash = hash * 33 + (unsigned char)*name;
	return hash;
}

static bool is_definition(const struct loaded_object *object, uint32_t index, const char *name,
			  Elf64_Sym *ret)
{
	char found[MAX_NAME_BYTES];

	return !process_read(object->process, object->symbol_table + index * sizeof(*ret), ret,
			     sizeof(*ret)) &&
	       ret->st_shndx != SHN_UNDEF &&
	       !process_read_string(object->process, object->string_table + ret->st_name, found,
				    sizeof(found)) &&
	       strcmp(found, name) == 0;
}

/*
 * The table has a header, a Bloom filter, the first symbol of each bucket, and then each symbol's
 * hash. The lowest bit of a hash marks the last symbol of its bucket.
 */
struct loaded_symbol symbols_find(const struct loaded_object *object, const char *name)
{
	struct {
		uint32_t buckets, first_symbol, filter_words, filter_shift;
	} table;
	uint32_t hash = gnu_hash(name), index, entry = 0;
	Elf64_Sym symbol;

	if (process_read(object->process, object->hash_table, &table, sizeof(table)) ||
	    !table.buckets)
		return (struct loaded_symbol){0};

	uint64_t buckets = object->hash_table + sizeof(table) + UINT64_C(8) * table.filter_words;
	uint64_t hashes = buckets + sizeof(hash) * table.buckets;

	if (process_read(object->process, buckets + sizeof(hash) * (hash % table.buckets), &index,
			 sizeof(index)) ||
	    index < table.first_symbol)
		return (struct loaded_symbol){0};
	for (int length = 0; length < MAX_CHAIN_LENGTH && !(entry & 1); length++, index++) {
		if (process_read(object->process,
				 hashes + sizeof(hash) * (index - table.first_symbol), &entry,
				 sizeof(entry)))
			break;
		if ((entry | 1) == (hash | 1) && is_definition(object, index, name, &symbol))
			return (struct loaded_symbol){object->bias + symbol.st_value,
						      symbol.st_size};
	}
	return (struct loaded_symbol){0};
}
