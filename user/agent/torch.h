/* libtorch's C++ interface as C sees it, and the layouts that are measured on the loaded build. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct record_function;

struct ivalue {
	union {
		int64_t integer;
		const char *object;
	};
	uint32_t tag;
};

/* at::ObserverContext, which torch deletes through its vtable. */
struct observer_context {
	void (*const *destructors)(struct observer_context *);
};

/*
 * A start callback returns a std::unique_ptr through a slot of the caller's. On arm64 the slot's
 * address comes in a register that C cannot name.
 */
#ifdef __x86_64__
#define START_CALLBACK(name, function)                                                             \
	static void *name(const void **slot, const struct record_function *event)                  \
	{                                                                                          \
		*slot = function(event);                                                           \
		return (void *)slot;                                                               \
	}                                                                                          \
	_Static_assert(true, "takes the semicolon")
#else
#define START_CALLBACK(name, function)                                                             \
	const void *name##_body(const struct record_function *event);                              \
	__attribute__((used)) const void *name##_body(const struct record_function *event)         \
	{                                                                                          \
		return function(event);                                                            \
	}                                                                                          \
	__attribute__((visibility("hidden"))) void name(void);                                     \
	__asm__(".pushsection .text\n.balign 16\n" #name ":\n"                                     \
		"stp x8, x30, [sp, #-16]!\n"                                                       \
		"bl " #name "_body\n"                                                              \
		"ldp x8, x30, [sp], #16\n"                                                         \
		"str x0, [x8]\n"                                                                   \
		"ret\n.popsection")
#endif

enum record_scope {
	SCOPE_FUNCTION = 0,
	SCOPE_BACKWARD_FUNCTION = 1,
	SCOPE_TORCHSCRIPT_FUNCTION = 2,
	SCOPE_USER = 7,
	SCOPE_COUNT = 10,
};

/* torch walks the list twice for every autograd node. The others are for phones and serving. */
#define RECORDED_SCOPES                                                                            \
	{                                                                                          \
		[SCOPE_FUNCTION] = true, [SCOPE_BACKWARD_FUNCTION] = true,                         \
		[SCOPE_TORCHSCRIPT_FUNCTION] = true, [SCOPE_USER] = true                           \
	}

/* at::RecordFunctionCallback, with zeros for members that a later release may add. */
struct record_callback {
	void *start;
	void (*end)(const struct record_function *event, const struct observer_context *context);
	double probability;
	bool scopes[SCOPE_COUNT];
	bool needs_inputs;
	uint8_t zeros[29];
};

struct exception_globals {
	void *caught;
	unsigned uncaught;
};

struct torch {
	void *library; /* for dlsym() */
	uint64_t (*add_callback)(struct record_callback callback);
	void (*remove_callback)(uint64_t handle);
	const char *(*name)(const struct record_function *event);
	bool (*is_async)(const struct record_function *event);
	uint64_t (*next_sequence)(void);
	uint64_t (*thread_number)(void);
	bool (*is_tensor_list)(const struct ivalue *value);
	const struct exception_globals *(*exception_globals)(void);

	size_t sequence_word, inputs_word, forward_thread_word; /* in a RecordFunction */
	size_t scope_byte;
	size_t counted_bytes; /* of a c10::intrusive_ptr_target */
	uint32_t bool_tag, list_tag;
};

extern struct torch torch __attribute__((visibility("hidden")));

/* These fill in `torch`, and return the enum agent_ability bits that hold. No operator runs. */
uint32_t torch_find(void);
uint32_t torch_measure(uint32_t abilities);

/* Brings the calling thread's copy of torch's list of callbacks up to date. */
void torch_refresh_thread(void);

static inline uint64_t record_function_word(const struct record_function *event, size_t word)
{
	return ((const uint64_t *)event)[word];
}

static inline enum record_scope record_function_scope(const struct record_function *event)
{
	return ((const uint8_t *)event)[torch.scope_byte];
}
