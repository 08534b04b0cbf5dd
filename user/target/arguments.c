/*
 * Both calling conventions pass a small trivially copied object in registers, if all of it fits,
 * and one with a copy constructor of its own by address. They differ over trivial objects above
 * 16 bytes, which x86-64 copies onto the stack and arm64 passes by address, and over the slot for
 * a returned object, which takes an argument register only on x86-64.
 */
#include "target/arguments.h"

#include <elf.h>
#include <string.h>

#include "base/demangle.h"
#include "base/util.h"

struct type {
	const char *name; /* a final '<' matches any template arguments */
	uint8_t kind, size, alignment;
	bool has_copy_constructor;
};

static const struct type TYPES[] = {
	{"at::Tensor", ARGUMENT_TENSOR, 8, 8, true},
	{"c10::ArrayRef<at::Tensor>", ARGUMENT_TENSORS, 16, 8, false},
	{"c10::IListRef<at::Tensor>", ARGUMENT_TENSOR_LIST_REF, 24, 8, false},
	{"long", ARGUMENT_INT64, 8, 8, false},
	{"c10::SymInt", ARGUMENT_INT64, 8, 8, true},
	{"signed char", ARGUMENT_INT8, 1, 1, false},
	{"c10::ScalarType", ARGUMENT_INT8, 1, 1, false},
	{"c10::Layout", ARGUMENT_INT8, 1, 1, false},
	{"c10::MemoryFormat", ARGUMENT_INT8, 1, 1, false},
	{"bool", ARGUMENT_BOOL, 1, 1, false},
	{"double", ARGUMENT_DOUBLE, 8, 8, false},
	{"c10::Scalar", ARGUMENT_SCALAR, 32, 16, true},
	{"c10::ArrayRef<long>", ARGUMENT_INTS, 16, 8, false},
	{"c10::ArrayRef<c10::SymInt>", ARGUMENT_INTS, 16, 8, false},
	{"c10::ArrayRef<double>", ARGUMENT_DOUBLES, 16, 8, false},
	{"c10::ArrayRef<c10::Scalar>", ARGUMENT_SCALARS, 16, 8, false},
	{"std::array<bool, 2ul>", ARGUMENT_BOOLS, 2, 1, false},
	{"std::array<bool, 3ul>", ARGUMENT_BOOLS, 3, 1, false},
	{"std::array<bool, 4ul>", ARGUMENT_BOOLS, 4, 1, false},
	{"c10::ArrayRef<", ARGUMENT_OTHER, 16, 8, false},
	{"std::basic_string_view<", ARGUMENT_OTHER, 16, 8, false},
	{"c10::basic_string_view<", ARGUMENT_OTHER, 16, 8, false},
	{"c10::Stream", ARGUMENT_OTHER, 16, 8, false},
	{"c10::Device", ARGUMENT_OTHER, 2, 1, false},
	{"at::Dimname", ARGUMENT_OTHER, 8, 4, false},
	{"at::Generator", ARGUMENT_OTHER, 8, 8, true},
	{"c10::Storage", ARGUMENT_OTHER, 8, 8, true},
	{"c10::List<", ARGUMENT_OTHER, 8, 8, true},
};

struct parameter {
	struct argument_plan plan;
	unsigned size;
	bool by_address;
};

struct allocator {
	bool is_x86;
	unsigned registers, floats, stack_words;
};

static const struct type *find_type(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(TYPES); i++) {
		if (ends_with(TYPES[i].name, "<") ? starts_with(name, TYPES[i].name)
						  : strcmp(name, TYPES[i].name) == 0)
			return &TYPES[i];
	}
	return NULL;
}

static bool cut_suffix(char *text, const char *suffix)
{
	bool found = ends_with(text, suffix);

	if (found)
		text[strlen(text) - strlen(suffix)] = '\0';
	return found;
}

/* std::optional has its flag after the value. Before 2.2 torch had its own, with the flag first. */
static void make_optional(struct parameter *parameter, const struct type *type, bool is_std)
{
	if (!is_std && starts_with(type->name, "c10::ArrayRef<"))
		return; /* it has no flag: a null pointer with a length is absent */
	parameter->size += type->alignment;
	parameter->plan.flag_offset = is_std ? type->size : 0;
	parameter->plan.value_offset = is_std ? 0 : type->alignment;
	parameter->by_address |= !is_std && starts_with(type->name, "c10::basic_string_view<");
}

static bool parse_parameter(char *text, bool has_std_optional, struct parameter *ret)
{
	static const char ARRAY[] = "c10::OptionalArrayRef<", OPTIONAL[] = "std::optional<";
	bool reference = cut_suffix(text, " const&") || cut_suffix(text, "&");
	bool is_std = starts_with(text, OPTIONAL), is_array = starts_with(text, ARRAY);
	bool optional = is_std || starts_with(text, "c10::optional<");
	cleanup_free char *name = is_array ? xasprintf("c10::ArrayRef<%s", text + strlen(ARRAY))
					   : xstrdup(text + (optional ? strlen(OPTIONAL) : 0));

	if (optional && cut_suffix(name, ">"))
		cut_suffix(name, " ");

	const struct type *type = find_type(name);

	if (!type)
		return false;
	*ret = (struct parameter){
		.plan = {.kind = type->kind, .flag_offset = NO_FLAG, .count = type->size},
		.size = type->size,
		.by_address = reference || type->has_copy_constructor,
	};
	if (optional || is_array)
		make_optional(ret, type, is_array ? has_std_optional : is_std);
	return true;
}

/* Returns whether the value went into a floating-point register, and then leaves its flag alone. */
static bool take_float_register(struct allocator *allocator, struct parameter *parameter)
{
	bool optional = parameter->plan.flag_offset != NO_FLAG;
	/* torch's own optional shares the value's bytes with a char, which makes it an integer. */
	bool splits = allocator->is_x86 && parameter->plan.flag_offset && allocator->registers < 6;

	if (parameter->plan.kind != ARGUMENT_DOUBLE || parameter->by_address ||
	    allocator->floats == FLOAT_REGISTERS || (optional && !splits))
		return false;
	parameter->plan.count = (uint8_t)allocator->floats++;
	parameter->plan.kind = ARGUMENT_UNSEEN_DOUBLE;
	parameter->plan.flag_offset = optional ? 0 : NO_FLAG;
	parameter->size = optional ? 8 : 0;
	return true;
}

static void allocate(struct allocator *allocator, struct parameter *parameter)
{
	bool bare_double = parameter->plan.kind == ARGUMENT_DOUBLE && parameter->size == 8;
	unsigned available = allocator->is_x86 ? 6 : REGISTER_WORDS;

	if (take_float_register(allocator, parameter) && !parameter->size)
		return;
	if (parameter->by_address || (!allocator->is_x86 && parameter->size > 16)) {
		parameter->plan.indirect_bytes =
			parameter->plan.kind == ARGUMENT_OTHER ? 0 : (uint8_t)parameter->size;
		parameter->size = 8;
	}

	unsigned words = (parameter->size + 7) / 8;

	if (!bare_double && words <= 2 && allocator->registers + words <= available) {
		parameter->plan.word = (uint8_t)allocator->registers;
		allocator->registers += words;
		return;
	}
	if (!allocator->is_x86 && !bare_double) /* x86-64 still fills registers after this */
		allocator->registers = available;
	parameter->plan.word = (uint8_t)(REGISTER_WORDS + allocator->stack_words);
	allocator->stack_words += words;
}

/* Cuts the first parameter off a list of them. */
static char *next_parameter(char **list)
{
	char *first = *list;
	int depth = 0;

	for (; **list && (depth || **list != ','); (*list)++)
		depth += (**list == '<') - (**list == '>');
	if (**list) {
		**list = '\0';
		*list += 1 + ((*list)[1] == ' ');
	}
	return first;
}

struct call_plan arguments_plan(const char *symbol, bool returns_object,
				struct calling_convention convention)
{
	cleanup_free char *signature = demangle(symbol);
	char *list = signature ? strchr(signature, '(') : NULL;
	struct allocator allocator = {.is_x86 = convention.machine == EM_X86_64};
	struct call_plan plan = {0};

	if (!list || !cut_suffix(++list, ")"))
		return plan;
	allocator.registers = allocator.is_x86 && returns_object;
	while (*list) {
		struct parameter parameter;

		if (plan.count == MAX_ARGUMENTS ||
		    !parse_parameter(next_parameter(&list), convention.has_std_optional,
				     &parameter))
			return (struct call_plan){0};
		allocate(&allocator, &parameter);
		if (parameter.plan.kind == ARGUMENT_OTHER)
			parameter.plan.flag_offset = NO_FLAG;
		plan.arguments[plan.count++] = parameter.plan;
	}
	plan.stack_words = (uint8_t)allocator.stack_words;
	plan.known = allocator.stack_words <= MAX_STACK_WORDS;
	return plan;
}

unsigned arguments_float_registers(const struct call_plan *call)
{
	unsigned registers = 0;

	for (size_t i = 0; i < min_u64(call->count, MAX_ARGUMENTS); i++) {
		if (call->arguments[i].kind == ARGUMENT_UNSEEN_DOUBLE)
			registers |= 1U << call->arguments[i].count % FLOAT_REGISTERS;
	}
	return registers;
}
