/* Reads the words in which an operator's inputs were recorded. They come from the target. */
#pragma once

#include "base/names.h"
#include "input_records.h"

struct input_cursor {
	const uint64_t *at, *end;
};

struct input {
	struct input_header header;
	const int64_t *values;	   /* for a tensor its sizes, followed by its strides */
	struct input_cursor items; /* of a list */
};

/* `words` as timeline.h keeps them. */
struct input_cursor inputs_begin(const struct name *words);

/* A tensor whose sizes do not multiply to its element count comes back as INPUT_NONE. */
bool inputs_next(struct input_cursor *cursor, struct input *ret);

static inline bool input_is_tensor(const struct input *input)
{
	return input->header.type == INPUT_TENSOR ||
	       input->header.type == INPUT_TENSOR_WITHOUT_STRIDES;
}

/* Puts the values of floating-point registers where the words have left room for them. */
void inputs_fill_floats(uint64_t *words, size_t size, uint64_t saved, const uint64_t *registers);

enum input_aspect {
	ASPECT_DIMS,
	ASPECT_STRIDES,
	ASPECT_TYPES,
	ASPECT_VALUES,
};

/* A JSON array with an entry per argument, spelled as torch.profiler does. The caller frees it. */
char *inputs_describe(const struct name *words, enum input_aspect aspect);
