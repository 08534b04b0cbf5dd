#include "agent/inputs.h"

#include <string.h>

#include "agent/writer.h"

enum {
	TAG_TENSOR = 1,
	TAG_DOUBLE = 3,
	TAG_COMPLEX = 4,
	TAG_INT = 5, /* from here to the tag of bool, all are scalars */
};

struct encoder {
	uint64_t *at, *end;
	bool full;
};

/* Returns the words after the header, or NULL. */
static uint64_t *put(struct encoder *encoder, struct input_header header)
{
	uint64_t *place = encoder->at;

	if (encoder->end - place <= header.words) {
		encoder->full = true;
		return NULL;
	}
	memcpy(place, &header, sizeof(header));
	encoder->at += 1 + header.words;
	return place + 1;
}

static void put_none(struct encoder *encoder)
{
	put(encoder, (struct input_header){.type = INPUT_NONE});
}

static void put_tensor(struct encoder *encoder, const char *impl)
{
	const struct tensor_layout *layout = &session->tensors;
	const struct tensor_shape *shape = (const void *)(impl + layout->sizes_offset);
	uint64_t rank = (uintptr_t)impl == layout->undefined ? UINT64_MAX : shape->rank;

	if (rank > MAX_RANK || !tensor_has_own_sizes(layout, shape)) {
		put_none(encoder);
		return;
	}

	uint64_t *words = put(encoder, tensor_header(layout, shape, rank));
	const __u64 *sizes = rank > INLINE_RANK ? (const __u64 *)shape->sizes[0] : shape->sizes;
	const __u64 *strides = rank > INLINE_RANK ? sizes + rank : shape->strides;

	if (!words)
		return;
	words[0] = shape->numel;
	for (size_t i = 0; i < rank; i++) {
		words[1 + i] = sizes[i];
		words[1 + rank + i] = strides[i];
	}
}

static bool is_scalar(const struct ivalue *value)
{
	return value->tag >= TAG_DOUBLE && value->tag <= torch.bool_tag;
}

static void put_scalar(struct encoder *encoder, const struct ivalue *value)
{
	struct input_header header = {.type = INPUT_UNSEEN_SCALAR};
	const void *bytes = &value->integer;

	if (value->tag == TAG_COMPLEX) {
		header = (struct input_header){.type = INPUT_COMPLEX, .words = 2};
		bytes = value->object + (torch.counted_bytes + 15) / 16 * 16;
	} else if (value->tag == TAG_DOUBLE || value->tag == TAG_INT) {
		header.type = value->tag == TAG_INT ? INPUT_INT : INPUT_DOUBLE;
		header.words = 1;
	} else if (value->tag == torch.bool_tag) {
		header = (struct input_header){.type = INPUT_BOOL, .words = 1};
	}

	uint64_t *words = put(encoder, header);

	if (words)
		memcpy(words, bytes, header.words * sizeof(*words));
}

/* One symbolic integer leaves the whole list without values. */
static void put_ints(struct encoder *encoder, const struct ivalue *items, uint16_t count)
{
	uint64_t *words = put(
		encoder, (struct input_header){.type = INPUT_INTS, .count = count, .words = count});

	for (size_t i = 0; words && i < count; i++)
		words[i] = (uint64_t)(items[i].tag == TAG_INT ? items[i].integer : INT64_MIN);
}

static void put_bools(struct encoder *encoder, const struct ivalue *items, uint16_t count)
{
	uint8_t *bytes = (uint8_t *)put(
		encoder, (struct input_header){.type = INPUT_BOOLS, .count = count, .words = 1});

	for (size_t i = 0; bytes && i < sizeof(uint64_t); i++)
		bytes[i] = i < count && (uint8_t)items[i].integer;
}

static bool have_tags(const struct ivalue *items, size_t count, uint32_t lowest, uint32_t highest)
{
	for (size_t i = 0; i < count; i++) {
		if (items[i].tag < lowest || items[i].tag > highest)
			return false;
	}
	return true;
}

static void put_list(struct encoder *encoder, const struct ivalue *value)
{
	const struct ivalue *const *vector = (const void *)(value->object + torch.counted_bytes);
	const struct ivalue *items = vector[0];
	size_t count = (size_t)(vector[1] - items);
	bool scalars = count && is_scalar(items), tensors = !scalars && torch.is_tensor_list(value);
	struct input_header header = {.type = tensors ? INPUT_TENSOR_LIST : INPUT_SCALAR_LIST};

	if (count && !tensors && !scalars) {
		put_none(encoder);
	} else if (count > MAX_LIST_ITEMS) {
		header.detail = 1;
		put(encoder, header);
	} else if (!tensors && have_tags(items, count, TAG_INT, torch.bool_tag - 1)) {
		put_ints(encoder, items, (uint16_t)count);
	} else if (scalars && count <= sizeof(uint64_t) &&
		   have_tags(items, count, torch.bool_tag, torch.bool_tag)) {
		put_bools(encoder, items, (uint16_t)count);
	} else {
		header.count = (uint16_t)count;
		put(encoder, header);
		for (size_t i = 0; i < count; i++) {
			if (items[i].tag == TAG_TENSOR)
				put_tensor(encoder, items[i].object);
			else
				put_scalar(encoder, &items[i]);
		}
	}
}

size_t inputs_encode(const struct record_function *event, uint64_t *words, size_t room)
{
	const struct ivalue *values = (const void *)record_function_word(event, torch.inputs_word);
	size_t count = record_function_word(event, torch.inputs_word + 1);
	struct encoder encoder = {.at = words, .end = words + room};

	for (size_t i = 0; i < count && !encoder.full; i++) {
		if (values[i].tag == TAG_TENSOR)
			put_tensor(&encoder, values[i].object);
		else if (is_scalar(&values[i]))
			put_scalar(&encoder, &values[i]);
		else if (values[i].tag == torch.list_tag)
			put_list(&encoder, &values[i]);
		else
			put_none(&encoder);
	}
	return encoder.full ? INPUTS_DO_NOT_FIT : (size_t)(encoder.at - words);
}
