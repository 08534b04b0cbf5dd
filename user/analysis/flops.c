#include "analysis/flops.h"

#include "timeline/inputs.h"

#define ATTENTION "aten::_scaled_dot_product_"

/* Each takes the arguments from the formula's first on. Those past the last are INPUT_NONE. */
typedef uint64_t formula(const struct input *in);

/* Of the sizes from `first` on; 0 unless it is a tensor with data, of that rank at least. */
static uint64_t product(const struct input *tensor, size_t first, size_t least_rank)
{
	uint64_t result = input_is_tensor(tensor) && !(tensor->header.detail & DTYPE_IS_META) &&
			  tensor->header.count >= least_rank;

	for (size_t i = first; result && i < tensor->header.count; i++)
		result *= (uint64_t)tensor->values[i];
	return result;
}

/* Counting from the last, which is 1. */
static uint64_t size_from_end(const struct input *tensor, size_t back)
{
	return input_is_tensor(tensor) && tensor->header.count >= back
		       ? (uint64_t)tensor->values[tensor->header.count - back]
		       : 0;
}

static bool is_true(const struct input *input)
{
	return input->header.type == INPUT_BOOL && (*input->values & 0xff);
}

/* As torch.profiler: the first argument's elements, whatever is broadcast. */
static uint64_t elementwise(const struct input *in)
{
	return product(in, 0, 0);
}

/* The work on a sparse matrix, which has no strides, does not follow from its sizes. */
static uint64_t matrix_product(const struct input *in)
{
	if (in[0].header.type != INPUT_TENSOR || in[1].header.type != INPUT_TENSOR)
		return 0;
	return 2 * product(&in[0], 0, 2) * size_from_end(&in[1], 1);
}

/* Each element on the narrow side of a convolution meets one row of the weights. */
static uint64_t by_narrow_side(const struct input *narrow, const struct input *weight)
{
	return 2 * product(narrow, 0, 2) * product(weight, 1, 3);
}

static uint64_t transposed_convolution(const struct input *in)
{
	return by_narrow_side(&in[0], &in[1]);
}

/* A list of one stands for every dimension. -1 if it is no list, as with padding="same". */
static int64_t setting(const struct input *list, size_t dimension)
{
	if (list->header.type != INPUT_INTS || !list->header.count)
		return -1;

	int64_t value = list->values[dimension < list->header.count ? dimension : 0];

	return value <= INT32_MAX ? value : -1;
}

/* input, weight, bias, stride, padding, dilation */
static uint64_t convolution(const struct input *in)
{
	uint64_t flops = 2 * product(&in[1], 0, 3);
	size_t dimensions = flops ? in[1].header.count - 2U : 0;

	for (size_t i = 0; i < dimensions; i++) {
		int64_t stride = setting(&in[3], i), padding = setting(&in[4], i),
			dilation = setting(&in[5], i);
		uint64_t padded = size_from_end(&in[0], dimensions - i) + 2 * (uint64_t)padding;
		uint64_t reach =
			(uint64_t)dilation * (size_from_end(&in[1], dimensions - i) - 1) + 1;

		if (stride < 1 || padding < 0 || dilation < 1 || padded < reach)
			return 0;
		flops *= (padded - reach) / (uint64_t)stride + 1;
	}
	return flops *
	       (in[0].header.count == dimensions + 1 ? 1 : size_from_end(&in[0], dimensions + 2));
}

static uint64_t any_convolution(const struct input *in)
{
	return is_true(&in[6]) ? transposed_convolution(in) : convolution(in);
}

/* grad_output, input, weight, ..., transposed (7), ..., output_mask (10) */
static uint64_t convolution_backward(const struct input *in)
{
	int64_t mask = in[10].header.type == INPUT_BOOLS ? *in[10].values : 0;

	return by_narrow_side(&in[is_true(&in[7])], &in[2]) *
	       (uint64_t)((mask & 1) + (mask >> 8 & 1));
}

/* query, key, value: products of that many queries and keys, by the widths of keys and of values.
 */
static uint64_t attention_products(const struct input *in, uint64_t by_key, uint64_t by_value)
{
	uint64_t width = size_from_end(&in[0], 1),
		 queries = width ? product(&in[0], 0, 2) / width : 0;

	return 2 * queries * size_from_end(&in[1], 2) *
	       (by_key * width + by_value * size_from_end(&in[2], 1));
}

static uint64_t attention(const struct input *in)
{
	return attention_products(in, 1, 1);
}

/* The scores once more, and then the gradients of both products. */
static uint64_t attention_backward(const struct input *in)
{
	return attention_products(in, 3, 2);
}

/* Unfused attention has none: the products that it calls are counted. */
static const struct {
	const char *name;
	formula *count;
	size_t first;
} FORMULAS[] = {
	{"aten::add", elementwise, 0},
	{"aten::mul", elementwise, 0},
	{"aten::mm", matrix_product, 0},
	{"aten::bmm", matrix_product, 0},
	{"aten::addmm", matrix_product, 1},
	{"aten::addmm_", matrix_product, 1},
	{"aten::baddbmm", matrix_product, 1},
	{"aten::conv1d", convolution, 0},
	{"aten::conv2d", convolution, 0},
	{"aten::conv3d", convolution, 0},
	{"aten::conv_transpose1d", transposed_convolution, 0},
	{"aten::conv_transpose2d", transposed_convolution, 0},
	{"aten::conv_transpose3d", transposed_convolution, 0},
	{"aten::convolution", any_convolution, 0},
	{"aten::convolution_backward", convolution_backward, 0},
	{ATTENTION "flash_attention", attention, 0},
	{ATTENTION "flash_attention_for_cpu", attention, 0},
	{ATTENTION "efficient_attention", attention, 0},
	{ATTENTION "cudnn_attention", attention, 0},
	{ATTENTION "flash_attention_backward", attention_backward, 1},
	{ATTENTION "flash_attention_for_cpu_backward", attention_backward, 1},
	{ATTENTION "efficient_attention_backward", attention_backward, 1},
	{ATTENTION "cudnn_attention_backward", attention_backward, 1},
};

uint64_t flops_of(const char *name, const struct name *inputs)
{
	struct input_cursor cursor = inputs_begin(inputs);
	struct input in[MAX_ARGUMENTS] = {0};

	for (size_t i = 0; i < ARRAY_SIZE(in) && inputs_next(&cursor, &in[i]); i++)
		continue;
	for (size_t i = 0; i < ARRAY_SIZE(FORMULAS); i++) {
		if (strcmp(name, FORMULAS[i].name) == 0)
			return FORMULAS[i].count(in + FORMULAS[i].first);
	}
	return 0;
}

void flop_counter_deinit(struct flop_counter *counter)
{
	map_free(&counter->known);
}

struct work flop_counter_add(struct flop_counter *counter, const struct span *span)
{
	const struct timeline *timeline = counter->timeline;

	if (span->depth < counter->within)
		counter->within = 0;
	if (counter->within || span->kind != SPAN_OPERATOR || !span->call.inputs ||
	    !timeline->recording->content.with_flops)
		return (struct work){.accounted = counter->within};

	uint64_t *known = map_at(&counter->known, (uint64_t)span->name << 32 | span->call.inputs);

	if (!*known)
		*known = 1 + flops_of(names_get(&timeline->names, span->name)->text,
				      timeline_inputs(timeline, span));

	uint64_t flops = *known - 1;

	if (flops)
		counter->within = span->depth + 1;
	/* One that threw, or was cut, did not do all of it here. */
	return (struct work){span->flags & (SPAN_CONTINUED | SPAN_THREW | SPAN_CUT_END) ? 0 : flops,
			     flops != 0};
}
