/* An operator's arguments: where BPF finds them, and the words in which they are recorded. */
#pragma once

#include <linux/types.h>

#define MAX_ARGUMENTS 32
#define REGISTER_WORDS 8
#define MAX_STACK_WORDS 48

/* As in torch.profiler, a longer list is recorded without its items. */
#define MAX_LIST_ITEMS 30
#define MAX_RANK 64
#define MAX_INPUT_WORDS 1024

enum argument_kind {
	ARGUMENT_OTHER, /* strings, devices, generators: torch.profiler records none of them */
	ARGUMENT_TENSOR,
	ARGUMENT_TENSORS,	  /* an ArrayRef */
	ARGUMENT_TENSOR_LIST_REF, /* an IListRef */
	ARGUMENT_INT64,		  /* or a SymInt */
	ARGUMENT_INT8,		  /* or an enum */
	ARGUMENT_BOOL,
	ARGUMENT_DOUBLE,
	ARGUMENT_UNSEEN_DOUBLE, /* in floating-point register `count`: see struct float_plan */
	ARGUMENT_SCALAR,
	ARGUMENT_INTS,
	ARGUMENT_DOUBLES,
	ARGUMENT_SCALARS,
	ARGUMENT_BOOLS, /* a std::array of `count` */
};

#define NO_FLAG 0xff

struct argument_plan {
	__u8 kind;
	__u8 word;	     /* among the argument registers, followed by the stack's words */
	__u8 indirect_bytes; /* if not 0, that word points to this many bytes */
	__u8 value_offset;
	__u8 flag_offset; /* of an optional's "has a value", or NO_FLAG */
	__u8 count;
};

struct call_plan {
	__u8 known;
	__u8 count;
	__u8 stack_words;
	struct argument_plan arguments[MAX_ARGUMENTS];
};

#define FLOAT_REGISTERS 8

/*
 * BPF cannot read floating-point registers. But an operator has to save them before it calls
 * anything, so a second probe, at its first branch, reads them from its stack.
 */
struct float_plan {
	__u8 saved, from_frame_pointer; /* a bit for each register */
	__s16 offsets[FLOAT_REGISTERS]; /* from the stack pointer, or the frame pointer */
};

struct tensor_layout {
	__u64 undefined;       /* the TensorImpl that stands for no tensor; 0: record no inputs */
	__u16 sizes_offset;    /* of struct tensor_shape in a TensorImpl */
	__u8 device_type_byte; /* within its `device` */
	__u8 absent_policy;    /* the bits that came only with a later torch */
	__u32 complex_tag; /* of a c10::Scalar. Doubles are 0, integers below it, bool just above */
};

/* The last members of a TensorImpl, which have kept this order since torch 1.10. */
struct tensor_shape {
	__u64 rank;
	__u64 sizes[5]; /* above rank 5, the first points to the sizes and then the strides */
	__u64 strides[5];
	__u64 storage_offset, numel;
	__u16 dtype;
	__u8 device[3];
	__u8 contiguity;
	__u8 policy; /* bits: see below */
	__u8 padding;
	__u64 dispatch_keys;
};

#define INLINE_RANK 5
#define POLICY_CUSTOM_STRIDES 0x04
#define POLICY_CUSTOM_SIZES 0x08
#define POLICY_SYMBOLIC 0x10
#define POLICY_BITS (POLICY_CUSTOM_STRIDES | POLICY_CUSTOM_SIZES | POLICY_SYMBOLIC)

#define DEVICE_META 14 /* a c10::DeviceType */

/* Added to a dtype: the tensor has a shape and no data, so nothing is computed. */
#define DTYPE_IS_META 0x100

enum input_type {
	INPUT_NONE,
	INPUT_TENSOR, /* numel, `count` sizes, `count` strides; `detail` is the dtype */
	INPUT_TENSOR_WITHOUT_STRIDES,
	INPUT_TENSOR_LIST, /* `count` inputs follow; `detail` is 1 if they are left out */
	INPUT_SCALAR_LIST,
	INPUT_INT,	     /* one word */
	INPUT_BOOL,	     /* one word */
	INPUT_DOUBLE,	     /* one word */
	INPUT_COMPLEX,	     /* two words */
	INPUT_UNSEEN_SCALAR, /* with one word, if floating-point register `count` will fill it */
	INPUT_INTS,	     /* `count` words */
	INPUT_DOUBLES,
	INPUT_BOOLS, /* `count` bytes in one word */
};

/* One word, before those of its value. */
struct input_header {
	__u16 type;
	__u16 detail;
	__u16 count;
	__u16 words;
};

/* Nested and symbolic tensors keep their sizes elsewhere, and what lies here is not theirs. */
static inline int tensor_has_own_sizes(const struct tensor_layout *layout,
				       const struct tensor_shape *shape)
{
	return !(shape->policy & ~layout->absent_policy & (POLICY_CUSTOM_SIZES | POLICY_SYMBOLIC));
}

static inline __attribute__((always_inline)) struct input_header
tensor_header(const struct tensor_layout *layout, const struct tensor_shape *shape, __u64 rank)
{
	__u8 device = layout->device_type_byte ? shape->device[1] : shape->device[0];
	__u8 lacks_strides = (shape->policy | layout->absent_policy) & POLICY_CUSTOM_STRIDES;

	return (struct input_header){
		.type = lacks_strides ? INPUT_TENSOR_WITHOUT_STRIDES : INPUT_TENSOR,
		.detail = shape->dtype | (device == DEVICE_META ? DTYPE_IS_META : 0),
		.count = (__u16)rank,
		.words = (__u16)(1 + 2 * rank),
	};
}

_Static_assert(sizeof(struct tensor_shape) == 120, "layout is torch's");
_Static_assert(sizeof(struct input_header) == 8, "layout is shared with BPF");
