#include "target/python_lines.h"

#define NO_LINE 0x80

enum location_form {
	FORM_NEXT_LINES = 10, /* 10 to 12 move on by 0 to 2 lines; those below stay on the line */
	FORM_NO_COLUMNS = 13,
	FORM_LONG = 14,
};

static uint32_t widen(uint8_t byte)
{
	return byte & 0x80 ? byte - 0x100U : byte;
}

/* Pairs of bytes and lines. In 3.9 the lines apply after the bytes, in 3.10 during them. */
static uint32_t advance_by_pairs(unsigned minor, struct elf_bytes table, int64_t offset)
{
	uint32_t lines = 0;

	for (size_t at = 0; at + 1 < table.size && offset >= 0; at += 2) {
		offset -= table.data[at];
		if (minor == 9 ? offset >= 0 : table.data[at + 1] != NO_LINE)
			lines += widen(table.data[at + 1]);
	}
	return lines;
}

/* Six bits a byte, lowest first, and the sign in the lowest of all. */
static uint32_t signed_varint(struct elf_bytes table, size_t at)
{
	uint32_t value = 0;

	for (unsigned shift = 0; at < table.size && shift < 32; at++, shift += 6) {
		value |= (table.data[at] & 0x3fU) << shift;
		if (!(table.data[at] & 0x40))
			break;
	}
	return value & 1 ? -(value >> 1) : value >> 1;
}

/* From 3.11. Only an entry's first byte has the top bit: then a form, and a length less one. */
static uint32_t advance_by_locations(struct elf_bytes table, int64_t offset)
{
	uint32_t lines = 0;

	for (size_t at = 0; at < table.size && offset >= 0; at++) {
		unsigned first = table.data[at], form = first >> 3 & 0xf;

		if (!(first & 0x80))
			continue;
		offset -= INT64_C(2) * ((first & 7) + 1);
		if (form == FORM_NO_COLUMNS || form == FORM_LONG)
			lines += signed_varint(table, at + 1);
		else if (form >= FORM_NEXT_LINES && form < FORM_NO_COLUMNS)
			lines += form - FORM_NEXT_LINES;
	}
	return lines;
}

uint32_t python_lines_advance(unsigned minor, struct elf_bytes table, int64_t offset)
{
	return minor < 11 ? advance_by_pairs(minor, table, offset)
			  : advance_by_locations(table, offset);
}
