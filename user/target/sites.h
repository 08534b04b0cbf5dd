/* Finds the places in a library where probes go, and the variables that tell its layouts. */
#pragma once

#include "base/messages.h"
#include "base/names.h"
#include "records.h"
#include "target/elf_file.h"
#include "target/libraries.h"

/* The name of every autograd node's sites. Which node it is shows only when it runs. */
#define NODE_NAME "autograd::engine::evaluate_function"

struct site {
	uint64_t offset;     /* in the file */
	uint32_t stack_used; /* the stack pointer plus this is its value at the function's entry */
	uint32_t name; /* an index into `operators`, for cuda_function_at(), or gloo_arguments */
	uint16_t role; /* enum site_role */
	uint16_t emulated;
	int32_t guard_distance;	  /* to its function's guard (guards.h); 0 if there is none */
	struct call_plan call;	  /* of an operator's entry, if asked for */
	struct float_plan floats; /* of its SITE_OPERATOR_FLOATS, and for reference of its entry */
};

enum landmark {
	LANDMARK_UNDEFINED_TENSOR,
	LANDMARK_UNSIGNED_TENSORS,  /* came with c10::Scalar's tag for unsigned integers */
	LANDMARK_CONTIGUITY_POLICY, /* until torch 1.11 */
	LANDMARK_SYMBOLIC_SIZES,    /* from 1.13 */
	LANDMARK_STD_OPTIONAL,
	LANDMARK_FUNCTION_TYPE,
	LANDMARK_GLIBC,
	LANDMARK_SYSCALL,
	LANDMARK_DLOPEN,
	LANDMARK_GLOO_VTABLE,
	LANDMARK_GLOO_SEQUENCE, /* the function that gives it */
	LANDMARK_GLOO_TAG,	/* likewise, for the count that torch 2.1 keeps */
	LANDMARK_COUNT,
};

struct landmarks {
	struct {
		uint64_t address, size; /* 0 if the library lacks it */
	} symbols[LANDMARK_COUNT];
	uint64_t code_address,
		code_offset; /* of one function, to tell where the library was loaded */
};

/* A zeroed one is empty. */
struct sites {
	VEC(struct site) list;
	struct names operators;
	struct names unprobed; /* operators whose code could not be followed */
	struct landmarks landmarks;
};

enum site_query_kind {
	QUERY_MARKERS,	     /* libtorch_cpu: labels, backward and the seed */
	QUERY_OPERATORS,     /* libtorch_cpu: every ATen operator, and autograd's nodes */
	QUERY_LABEL_RELEASE, /* libtorch_cpu: the site that follows `return_offset` */
	QUERY_CATCH,	     /* the C++ runtime */
	QUERY_ALLOCATOR,     /* libc10 */
	QUERY_BINDINGS,	     /* libtorch_python, or any other, for landmarks alone */
	QUERY_COLLECTOR,     /* the file that holds CPython: its garbage collector */
	QUERY_COUNT,	     /* of those that probes need */
	QUERY_LIBC,	     /* or libdl, for landmarks alone */
	QUERY_CUDA,	     /* CUDA's runtime or driver, or NCCL */
};

struct site_query {
	enum site_query_kind kind;
	uint64_t return_offset;
	bool with_arguments;
};

/* Adds what the library has. A role that it lacks is no error: see sites_have(). */
void sites_find(struct sites *sites, const struct elf_file *elf, struct site_query query);
void sites_free(struct sites *sites);

bool sites_have(const struct sites *sites, enum site_role role);

/* Where a landmark lies in the process; 0 if the library lacks it. */
static inline uint64_t sites_landmark(const struct sites *sites, const struct library *library,
				      enum landmark landmark)
{
	const struct landmarks *found = &sites->landmarks;
	uint64_t code = library_address_of(library, found->code_offset),
		 address = found->symbols[landmark].address;

	return code && address ? address + (code - found->code_address) : 0;
}
