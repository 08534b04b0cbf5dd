// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Records an operator's arguments by the plan that the loader made from its signature. The
 * functions are global so that the verifier checks each once, and not once per loop turn.
 */
#include "details.h"

#define SCALAR_BYTES 32
#define SCALAR_VALUE_WORD 2

/* Returns the words after the header, or NULL when the record is full. */
static __always_inline __u64 *put(struct scratch *scratch, __u16 type, __u16 detail, __u16 count,
				  __u16 words)
{
	__u64 at = scratch->used;

	keep_in_register(at);
	scratch->used += 1 + words;
	if (at >= MAX_INPUT_WORDS)
		return NULL;
	*(struct input_header *)&scratch->call.words[at] =
		(struct input_header){type, detail, count, words};
	return &scratch->call.words[at + 1];
}

static __always_inline int put_word(struct scratch *scratch, __u16 type, __u64 value)
{
	__u64 *words = put(scratch, type, 0, 0, 1);

	if (words)
		*words = value;
	return 0;
}

static __always_inline int put_bare(struct scratch *scratch, __u16 type, __u16 detail, __u16 count)
{
	put(scratch, type, detail, count, 0);
	return 0;
}

__noinline int put_tensor(struct scratch *scratch, __u64 impl)
{
	struct tensor_shape shape;

	if (!scratch)
		return 0;
	if (impl == scratch->undefined_tensor ||
	    !scratch_read(scratch, &shape, sizeof(shape), impl + settings.tensors.sizes_offset) ||
	    !tensor_has_own_sizes(&settings.tensors, &shape))
		return put_bare(scratch, INPUT_NONE, 0, 0);

	__u64 rank = shape.rank;

	keep_in_register(rank);
	if (rank > MAX_RANK)
		return put_bare(scratch, INPUT_NONE, 0, 0);

	struct input_header header = tensor_header(&settings.tensors, &shape, rank);
	__u64 *words = put(scratch, header.type, header.detail, header.count, header.words);

	if (!words)
		return 0;
	words[0] = shape.numel;
	if (rank > INLINE_RANK) {
		scratch_read(scratch, words + 1, rank * 16, shape.sizes[0]);
	} else {
		__builtin_memcpy(words + 1, shape.sizes, sizeof(shape.sizes));
		__builtin_memcpy(words + 1 + rank, shape.strides, sizeof(shape.strides));
	}
	return 0;
}

__noinline int put_scalar(struct scratch *scratch, __u32 tag, __u64 first, __u64 second)
{
	__u32 complex_tag = settings.tensors.complex_tag;

	if (!scratch)
		return 0;
	if (tag > complex_tag + 1) /* symbolic */
		return put_bare(scratch, INPUT_UNSEEN_SCALAR, 0, 0);
	if (tag != complex_tag)
		return put_word(scratch,
				!tag		    ? INPUT_DOUBLE
				: tag < complex_tag ? INPUT_INT
						    : INPUT_BOOL,
				first);

	__u64 *words = put(scratch, INPUT_COMPLEX, 0, 0, 2);

	if (words) {
		words[0] = first;
		words[1] = second;
	}
	return 0;
}

__noinline int put_list(struct scratch *scratch, __u32 kind, __u64 items, __u64 count)
{
	__u16 type = kind == ARGUMENT_TENSORS ? INPUT_TENSOR_LIST : INPUT_SCALAR_LIST;

	if (!scratch)
		return 0;
	keep_in_register(count);
	if (!items && count) /* how torch 2.1 spells an absent array */
		return put_bare(scratch, INPUT_NONE, 0, 0);
	if (count > MAX_LIST_ITEMS)
		return put_bare(scratch, type, 1, 0);
	if (kind == ARGUMENT_INTS || kind == ARGUMENT_DOUBLES) {
		__u64 *words = put(scratch, kind == ARGUMENT_INTS ? INPUT_INTS : INPUT_DOUBLES, 0,
				   count, count);

		if (words && count)
			scratch_read(scratch, words, count * 8, items);
		return 0;
	}

	put_bare(scratch, type, 0, count);
	/* Linux 6.1 proves a loop finite only by a constant bound. */
	for (__u64 i = 0; i < MAX_LIST_ITEMS; i++) {
		__u64 item[SCALAR_BYTES / 8];

		keep_in_register(count);
		if (i >= count)
			break;
		if (kind == ARGUMENT_TENSORS) {
			scratch_read(scratch, item, 8, items + 8 * i);
			put_tensor(scratch, item[0]);
		} else {
			scratch_read(scratch, item, SCALAR_BYTES, items + SCALAR_BYTES * i);
			put_scalar(scratch, item[0], item[SCALAR_VALUE_WORD],
				   item[SCALAR_VALUE_WORD + 1]);
		}
	}
	return 0;
}

static __always_inline int put_value(struct scratch *scratch, const struct argument_plan *plan,
				     const __u8 *bytes)
{
	const __u64 *words = (const __u64 *)(bytes + (plan->value_offset & 0x18));
	__u8 small = bytes[plan->value_offset & 0x1f];
	__u64 *room;

	switch (plan->kind) {
	case ARGUMENT_TENSOR:
		return put_tensor(scratch, words[0]);
	case ARGUMENT_TENSOR_LIST_REF: /* an ArrayRef, unless its tag says that it is boxed */
		return put_list(scratch, ARGUMENT_TENSORS, (__u32)words[2] ? 1 : words[0],
				(__u32)words[2] ? ~0ULL : words[1]);
	case ARGUMENT_TENSORS:
	case ARGUMENT_INTS:
	case ARGUMENT_DOUBLES:
	case ARGUMENT_SCALARS:
		return put_list(scratch, plan->kind, words[0], words[1]);
	case ARGUMENT_INT64:
		return put_word(scratch, INPUT_INT, words[0]);
	case ARGUMENT_INT8:
		return put_word(scratch, INPUT_INT, (__s8)small);
	case ARGUMENT_BOOL:
		return put_word(scratch, INPUT_BOOL, small);
	case ARGUMENT_DOUBLE:
		return put_word(scratch, INPUT_DOUBLE, words[0]);
	case ARGUMENT_UNSEEN_DOUBLE:
		room = put(scratch, INPUT_UNSEEN_SCALAR, 0, plan->count, 1);
		if (room)
			*room = 0;
		return 0;
	case ARGUMENT_SCALAR:
		return put_scalar(scratch, words[0], words[SCALAR_VALUE_WORD],
				  words[SCALAR_VALUE_WORD + 1]);
	case ARGUMENT_BOOLS:
		room = put(scratch, INPUT_BOOLS, 0, plan->count, 1);
		if (room)
			*room = words[0];
		return 0;
	default:
		return put_bare(scratch, INPUT_NONE, 0, 0);
	}
}

__noinline int put_argument(struct scratch *scratch, const struct argument_plan *plan)
{
	if (!scratch || !plan)
		return 0;

	__u64 word = plan->word, size = plan->indirect_bytes;

	keep_in_register(word);
	keep_in_register(size);
	if (word >= REGISTER_WORDS + MAX_STACK_WORDS || size > sizeof(scratch->pointee))
		return 0;

	const __u8 *bytes = (const __u8 *)&scratch->arguments[word];

	if (size) {
		scratch_read(scratch, scratch->pointee, size, scratch->arguments[word]);
		bytes = (const __u8 *)scratch->pointee;
	}
	if (plan->flag_offset != NO_FLAG && !bytes[plan->flag_offset & 0x3f])
		return put_bare(scratch, INPUT_NONE, 0, 0);
	return put_value(scratch, plan, bytes);
}
