/*
 * No layout is taken from a version number. Each is found by having torch's own constructors fill
 * a buffer, and is confirmed by one of its exported accessors.
 */
#include "agent/torch.h"

#include <dlfcn.h>
#include <string.h>

#include "agent_records.h"

/* A real one has about 50. */
#define OBJECT_WORDS 256

/* c10::IValue's tags: None, Tensor, Storage, Double, Complex, Int, perhaps UInt, and so on. */
#define LIST_TAG_WITHOUT_UINT 13
#define BOOL_TO_LIST_TAG 4

struct torch torch;

static struct {
	uint64_t (*add_local_callback)(struct record_callback callback);
	void (*construct)(void *event, uint8_t scope);
	void (*destroy)(void *event);
	void (*set_async)(void *event);
	size_t (*count_inputs)(const void *event);
	void (*construct_list)(void *list, void *items, void *type);
	void *tensor_type;
} helpers;

static const struct {
	const char *symbol;
	void *pointer;
	uint32_t needed_for;
} SYMBOLS[] = {
	{"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE", &torch.add_callback,
	 AGENT_OPERATORS},
	{"_ZN2at14removeCallbackEm", &torch.remove_callback, AGENT_OPERATORS},
	{"_ZNK2at14RecordFunction4nameEv", &torch.name, AGENT_OPERATORS},
	{"_ZNK2at14RecordFunction7isAsyncEv", &torch.is_async, AGENT_OPERATORS},
	{"__cxa_get_globals", &torch.exception_globals, AGENT_OPERATORS},
	{"_ZN2at14RecordFunctionC1ENS_11RecordScopeE", &helpers.construct, AGENT_OPERATORS},
	{"_ZN2at14RecordFunctionD1Ev", &helpers.destroy, AGENT_OPERATORS},
	{"_ZN2at15sequence_number4peekEv", &torch.next_sequence, AGENT_SEQUENCES},
	{"_ZN2at14RecordFunction15currentThreadIdEv", &torch.thread_number, AGENT_SEQUENCES},
	{"_ZN2at14RecordFunction9_setAsyncEv", &helpers.set_async, AGENT_SEQUENCES},
	{"_ZNK2at14RecordFunction10num_inputsEv", &helpers.count_inputs,
	 AGENT_SEQUENCES | AGENT_INPUTS},
	{"_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE", &helpers.add_local_callback,
	 AGENT_INPUTS},
	{"_ZNK3c106IValue12isTensorListEv", &torch.is_tensor_list, AGENT_INPUTS},
	{"_ZN3c1010TensorType3getEv", &helpers.tensor_type, AGENT_INPUTS},
	{"_ZN3c106detail8ListImplC1ESt6vectorINS_6IValueESaIS3_EENS_"
	 "4Type24SingletonOrSharedTypePtrIS6_EE",
	 &helpers.construct_list, AGENT_INPUTS},
};

uint32_t torch_find(void)
{
	uint32_t abilities = AGENT_OPERATORS | AGENT_SEQUENCES | AGENT_INPUTS | AGENT_STACKS;
	void *library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);

	if (!library)
		return 0;
	torch.library = library;
	for (size_t i = 0; i < sizeof(SYMBOLS) / sizeof(*SYMBOLS); i++) {
		void *address = dlsym(library, SYMBOLS[i].symbol);

		memcpy(SYMBOLS[i].pointer, &address, sizeof(address));
		if (!address)
			abilities &= ~SYMBOLS[i].needed_for;
	}
	return abilities & AGENT_OPERATORS ? abilities : 0;
}

static size_t find_word(const uint64_t *words, size_t from, uint64_t value)
{
	while (from < OBJECT_WORDS && words[from] != value)
		from++;
	return from;
}

/*
 * Two members start as -1. The sequence number is followed by the inputs' address and count. The
 * debug handle comes after the forward thread, a handle and the flag for async.
 */
static uint32_t measure_record_function(uint32_t abilities)
{
	_Alignas(16) uint64_t words[OBJECT_WORDS + 2] = {0};

	helpers.construct(words, SCOPE_FUNCTION);

	size_t sequence = find_word(words, 0, UINT64_MAX);
	size_t debug = find_word(words, sequence + 1, UINT64_MAX);
	bool fits = debug < OBJECT_WORDS && !words[sequence + 1] && !words[sequence + 2];

	if (fits && (abilities & (AGENT_SEQUENCES | AGENT_INPUTS))) {
		words[sequence + 2] = 7;
		fits = helpers.count_inputs(words) == 7;
		words[sequence + 2] = 0;
	}
	if (!fits)
		abilities &= ~(AGENT_SEQUENCES | AGENT_INPUTS);
	if (abilities & AGENT_SEQUENCES) {
		helpers.set_async(words);
		if (words[debug - 1] != 1)
			abilities &= ~AGENT_SEQUENCES;
	}
	helpers.destroy(words);
	torch.sequence_word = fits ? sequence : 0;
	torch.inputs_word = sequence + 1;
	torch.forward_thread_word = debug - 3;
	return abilities;
}

/* It has no exported accessor, but is the one byte that follows the constructor's argument. */
static bool measure_scope(void)
{
	_Alignas(16) uint8_t bytes[8 * OBJECT_WORDS], before[8 * OBJECT_WORDS];
	size_t found = 0;

	for (int pass = 0; pass < 2; pass++) {
		memcpy(before, bytes, pass * sizeof(bytes));
		memset(bytes, 0, sizeof(bytes));
		helpers.construct(bytes, pass ? SCOPE_USER : SCOPE_BACKWARD_FUNCTION);
		for (size_t i = 0; pass && i < sizeof(bytes); i++) {
			if (before[i] == SCOPE_BACKWARD_FUNCTION && bytes[i] == SCOPE_USER) {
				torch.scope_byte = i;
				found++;
			}
		}
		helpers.destroy(bytes);
	}
	return found == 1;
}

/* With more scopes than we know of, the flag would lie elsewhere and change nothing. */
static bool can_ask_for_inputs(void)
{
	_Alignas(16) uint64_t words[OBJECT_WORDS], without[OBJECT_WORDS];
	bool differs = false;

	for (int needs_inputs = 0; needs_inputs < 2; needs_inputs++) {
		uint64_t handle = helpers.add_local_callback(
			(struct record_callback){.probability = 1,
						 .scopes[SCOPE_FUNCTION] = true,
						 .needs_inputs = needs_inputs});

		memset(words, 0, sizeof(words));
		helpers.construct(words, SCOPE_FUNCTION);
		if (needs_inputs)
			differs = memcmp(words, without, sizeof(words)) != 0;
		else
			memcpy(without, words, sizeof(words));
		helpers.destroy(words);
		torch.remove_callback(handle);
	}
	return differs;
}

/* TensorType::get() returns a reference to a std::shared_ptr. */
static uint64_t tensor_type(void)
{
	return *((const uint64_t *(*)(void))helpers.tensor_type)();
}

/* The list is never destroyed, so the pointers that it is given are never followed. */
static bool measure_lists(void)
{
	_Alignas(16) uint64_t list[OBJECT_WORDS] = {0};
	uint64_t items[3] = {0x1110, 0x1120, 0x1130}, type[4] = {tensor_type()};

	helpers.construct_list(list, items, type);

	size_t begin = find_word(list, 0, 0x1110);

	if (begin > 3 || list[begin + 1] != 0x1120)
		return false;
	torch.counted_bytes = begin * sizeof(*list);
	for (uint32_t tag = LIST_TAG_WITHOUT_UINT; tag <= LIST_TAG_WITHOUT_UINT + 1; tag++) {
		if (torch.is_tensor_list(&(struct ivalue){.object = (char *)list, .tag = tag})) {
			torch.list_tag = tag;
			torch.bool_tag = tag - BOOL_TO_LIST_TAG;
			return true;
		}
	}
	return false;
}

uint32_t torch_measure(uint32_t abilities)
{
	if (!measure_scope())
		return 0;
	abilities = measure_record_function(abilities);
	if ((abilities & AGENT_INPUTS) && !(can_ask_for_inputs() && measure_lists()))
		abilities &= ~AGENT_INPUTS;
	return abilities;
}

void torch_refresh_thread(void)
{
	_Alignas(16) uint64_t words[OBJECT_WORDS];

	helpers.construct(words, SCOPE_FUNCTION);
	helpers.destroy(words);
}
