#include "timeline/inputs.h"

#include <inttypes.h>
#include <math.h>

/* A SymInt below this is a pointer to a symbolic expression, and no number. */
#define SMALLEST_PLAIN_INT (-(INT64_C(1) << 62))

/* By c10::ScalarType. */
static const char *const DTYPES[] = {
	"unsigned char",
	"signed char",
	"short int",
	"int",
	"long int",
	"c10::Half",
	"float",
	"double",
	"c10::complex<c10::Half>",
	"c10::complex<float>",
	"c10::complex<double>",
	"bool",
	"c10::qint8",
	"c10::quint8",
	"c10::qint32",
	"c10::BFloat16",
	"c10::quint4x2",
	"c10::quint2x4",
	"c10::bits1x8",
	"c10::bits2x4",
	"c10::bits4x2",
	"c10::bits8",
	"c10::bits16",
	"c10::Float8_e5m2",
	"c10::Float8_e4m3fn",
	"c10::Float8_e5m2fnuz",
	"c10::Float8_e4m3fnuz",
	"short unsigned int",
	"unsigned int",
	"long unsigned int",
};

struct input_cursor inputs_begin(const struct name *words)
{
	const uint64_t *first = (const void *)words->text;

	return (struct input_cursor){first, first + words->length / sizeof(*first)};
}

static bool is_consistent(const struct input *input)
{
	const struct input_header *header = &input->header;
	uint64_t product = 1;

	switch (header->type) {
	case INPUT_TENSOR:
	case INPUT_TENSOR_WITHOUT_STRIDES:
		if (header->words != 1 + 2 * header->count)
			return false;
		for (size_t i = 0; i < header->count; i++)
			product *= (uint64_t)input->values[i];
		return product == (uint64_t)input->values[-1];
	case INPUT_INTS:
	case INPUT_DOUBLES:
		return header->words == header->count;
	case INPUT_COMPLEX:
		return header->words == 2;
	case INPUT_INT:
	case INPUT_BOOL:
	case INPUT_DOUBLE:
	case INPUT_BOOLS:
		return header->words == 1 && header->count <= sizeof(uint64_t);
	default:
		return true;
	}
}

static bool next_entry(struct input_cursor *cursor, struct input *ret)
{
	*ret = (struct input){0};
	if (cursor->at == cursor->end)
		return false;
	memcpy(&ret->header, cursor->at, sizeof(ret->header));
	if (ret->header.words >= cursor->end - cursor->at) {
		ret->header.type = INPUT_NONE;
		return false;
	}
	ret->values = (const int64_t *)cursor->at + 1 + (input_is_tensor(ret) && ret->header.words);
	cursor->at += 1 + ret->header.words;
	if (!is_consistent(ret))
		ret->header.type = INPUT_NONE;
	return true;
}

bool inputs_next(struct input_cursor *cursor, struct input *ret)
{
	struct input item;

	if (!next_entry(cursor, ret))
		return false;
	if (ret->header.type == INPUT_TENSOR_LIST || ret->header.type == INPUT_SCALAR_LIST) {
		ret->items.at = cursor->at;
		for (size_t i = 0; i < ret->header.count && next_entry(cursor, &item); i++)
			continue;
		ret->items.end = cursor->at;
	}
	return true;
}

void inputs_fill_floats(uint64_t *words, size_t size, uint64_t saved, const uint64_t *registers)
{
	struct input_cursor cursor = {words, words + size / sizeof(*words)};

	for (struct input input; next_entry(&cursor, &input);) {
		uint64_t *value = words + (cursor.at - words) - 1;
		size_t number = input.header.count;

		if (input.header.type != INPUT_UNSEEN_SCALAR || input.header.words != 1 ||
		    number >= FLOAT_REGISTERS || !(saved >> number & 1))
			continue;
		memcpy(value - 1, &(struct input_header){.type = INPUT_DOUBLE, .words = 1},
		       sizeof(*value));
		*value = registers[number];
	}
}

static void write_double(FILE *out, int64_t bits)
{
	double value;

	memcpy(&value, &bits, sizeof(value));
	if (fabs(value) < 1e10 && value == (double)(int64_t)value)
		fprintf(out, "%.0f.", value);
	else
		fprintf(out, "%.17g", value);
}

/* `type` is that of one element. */
static void write_number(FILE *out, enum input_type type, const int64_t *value)
{
	if (type == INPUT_INT && *value >= SMALLEST_PLAIN_INT) {
		fprintf(out, "%" PRId64, *value);
	} else if (type == INPUT_BOOL) {
		fputs(*value & 0xff ? "True" : "False", out);
	} else if (type == INPUT_DOUBLE) {
		write_double(out, *value);
	} else if (type == INPUT_COMPLEX) {
		write_double(out, value[0]);
		fputs(value[1] < 0 ? "" : "+", out);
		write_double(out, value[1]);
		fputc('j', out);
	}
}

static void write_array(FILE *out, enum input_type type, const int64_t *values, size_t count)
{
	fputc('[', out);
	for (size_t i = 0; i < count; i++) {
		int64_t value = type == INPUT_BOOL ? *values >> 8 * i : values[i];

		fputs(i ? ", " : "", out);
		write_number(out, type, &value);
	}
	fputc(']', out);
}

static void write_shape(FILE *out, const struct input *input, bool strides)
{
	bool known = strides ? input->header.type == INPUT_TENSOR : input_is_tensor(input);

	fputc('[', out);
	for (size_t i = 0; known && i < input->header.count; i++)
		fprintf(out, "%s%" PRId64, i ? ", " : "",
			input->values[i + (strides ? input->header.count : 0)]);
	fputc(']', out);
}

static void write_list(FILE *out, const struct input *list, enum input_aspect aspect)
{
	struct input_cursor cursor = list->items;
	struct input item;

	fputc('[', out);
	for (const char *separator = ""; next_entry(&cursor, &item); separator = ", ") {
		fputs(separator, out);
		if (aspect == ASPECT_VALUES)
			write_number(out, item.header.type, item.values);
		else
			write_shape(out, &item, aspect == ASPECT_STRIDES);
	}
	fputc(']', out);
}

static bool is_symbolic(const struct input *input)
{
	for (size_t i = 0; i < input->header.count; i++) {
		if (input->values[i] < SMALLEST_PLAIN_INT)
			return true;
	}
	return false;
}

static void write_value(FILE *out, const struct input *input)
{
	const struct input_header *header = &input->header;

	if (header->type == INPUT_SCALAR_LIST && !header->detail)
		write_list(out, input, ASPECT_VALUES);
	else if (header->type == INPUT_INTS && !is_symbolic(input))
		write_array(out, INPUT_INT, input->values, header->count);
	else if (header->type == INPUT_DOUBLES || header->type == INPUT_BOOLS)
		write_array(out, header->type == INPUT_BOOLS ? INPUT_BOOL : INPUT_DOUBLE,
			    input->values, header->count);
	else
		write_number(out, header->type, input->values);
}

static void write_type(FILE *out, const struct input *input)
{
	const struct input_header *header = &input->header;
	unsigned dtype = header->detail & ~DTYPE_IS_META;

	if (input_is_tensor(input) && dtype < ARRAY_SIZE(DTYPES))
		fputs(DTYPES[dtype], out);
	else if (input_is_tensor(input))
		fprintf(out, "dtype %u", dtype);
	else if (header->type == INPUT_TENSOR_LIST)
		fputs("TensorList", out);
	else if (header->type >= INPUT_INTS ||
		 (header->type == INPUT_SCALAR_LIST && !header->detail))
		fputs("ScalarList", out);
	else if (header->type >= INPUT_INT)
		fputs("Scalar", out);
}

static void write_entry(FILE *out, const struct input *input, enum input_aspect aspect)
{
	if (aspect == ASPECT_TYPES || aspect == ASPECT_VALUES) {
		fputc('"', out);
		(aspect == ASPECT_TYPES ? write_type : write_value)(out, input);
		fputc('"', out);
	} else if (input->header.type == INPUT_TENSOR_LIST) {
		write_list(out, input, aspect);
	} else {
		write_shape(out, input, aspect == ASPECT_STRIDES);
	}
}

char *inputs_describe(const struct name *words, enum input_aspect aspect)
{
	struct input_cursor cursor = inputs_begin(words);
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);
	struct input input;

	fputc('[', out);
	for (const char *separator = ""; inputs_next(&cursor, &input); separator = ", ") {
		fputs(separator, out);
		write_entry(out, &input, aspect);
	}
	fputc(']', out);
	return text_buffer_close(&buffer);
}
