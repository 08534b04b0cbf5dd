/*
 * The allocator is a C++ object in writable memory. While it is watched, it points to a copy of its
 * virtual table in which allocate() is wrapped. No code changes, torch's own still does the work,
 * and the blocks keep their deleter, so nothing of this outlasts the window.
 */
#include "agent/allocator.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

/* A table begins with an offset and its class. Two destructors come before the methods. */
enum {
	FIRST_METHOD = 2,
	ALLOCATE = FIRST_METHOD + 2,
	IS_SIMPLE_DATA_PTR,
	MOST_WORDS = 32,
};

/* On arm64 the result's address comes in a register that C cannot name, so the probe stays. */
#ifdef __x86_64__
#define CAN_WRAP true
#else
#define CAN_WRAP false
#endif

struct allocator {
	void **methods;
};

/* `block` is a c10::DataPtr, which begins with the address. */
typedef void **allocate_method(void **block, struct allocator *self, size_t bytes);

static struct allocator *allocator;
static struct allocator *(*allocator_in_use)(void);
static void **original, *copy[MOST_WORDS];
static void (*report)(const void *address, size_t bytes);

/* Running out of memory throws through this frame. */
static void **allocate(void **block, struct allocator *self, size_t bytes)
{
	((allocate_method *)original[ALLOCATE])(block, self, bytes);
	report(*block, bytes);
	return block;
}

static size_t words_in(void **table)
{
	const ElfW(Sym) *symbol = NULL;
	Dl_info info;

	return table && dladdr1(table, &info, (void **)&symbol, RTLD_DL_SYMENT) && symbol
		       ? symbol->st_size / sizeof(*table)
		       : 0;
}

/* allocate() is not exported. The method after it is, from torch 2.3, and confirms its place. */
void allocator_find(void *library, void (*on_block)(const void *address, size_t bytes))
{
	void **table = dlsym(library, "_ZTVN3c1019DefaultCPUAllocatorE");
	void *next = dlsym(library, "_ZNK3c109Allocator18is_simple_data_ptrERKNS_7DataPtrE");
	struct allocator *(*get_default)(void) =
		dlsym(library, "_ZN3c1022GetDefaultCPUAllocatorEv");
	size_t words = words_in(table);

	allocator_in_use = dlsym(library, "_ZN3c1015GetCPUAllocatorEv");
	if (!CAN_WRAP || !get_default || !allocator_in_use || words <= IS_SIMPLE_DATA_PTR ||
	    words > MOST_WORDS || table[IS_SIMPLE_DATA_PTR] != next)
		return;
	memcpy((void *)copy, (void *)table, words * sizeof(*table));
	copy[ALLOCATE] = allocate;
	original = table;
	report = on_block;
	allocator = get_default();
}

bool allocator_is_free_to_watch(void)
{
	return allocator && allocator_in_use() == allocator &&
	       __atomic_load_n(&allocator->methods, __ATOMIC_RELAXED) == original + FIRST_METHOD;
}

static bool change_table(void **from, void **to)
{
	void **expected = from + FIRST_METHOD;

	return __atomic_compare_exchange_n(&allocator->methods, &expected, to + FIRST_METHOD, false,
					   __ATOMIC_RELEASE, __ATOMIC_RELAXED);
}

bool allocator_watch(void)
{
	return allocator && change_table(original, copy);
}

void allocator_unwatch(void)
{
	if (allocator)
		change_table(copy, original);
}
