#include "target/sites.h"

#include <elf.h>

#include "target/arguments.h"
#include "target/collector.h"
#include "target/cuda_api.h"
#include "target/flow.h"
#include "target/guards.h"
#include "target/schemas.h"

#define ENTER_NEW "_ZN5torch8autograd8profiler25record_function_enter_new"
#define OPERATOR_PREFIX "_ZN2at4_ops"
#define OPERATOR_METHOD "4callE"
#define GLOO_WORK "_ZN4c10d16ProcessGroupGloo9AsyncWork"
#define SINCE_TORCH_2_0 OPERATOR_PREFIX "12squeeze_dims" OPERATOR_METHOD
#define INLINED "__dispatch_" /* in torch 1.9, before an operator that has a quick path */
#define NO_EXIT SITE_ROLE_COUNT

/* Matched by prefix: the mangling of the arguments differs between releases. */
static const struct marker {
	const char *symbol;
	enum site_query_kind query;
	enum site_role entry, exit;
	bool with_arguments;
} MARKERS[] = {
	{ENTER_NEW "ERKNSt7__cxx1112basic_string", QUERY_MARKERS, SITE_LABEL_ENTER, SITE_LABEL_HELD,
	 true},
	{ENTER_NEW "ERKSs", QUERY_MARKERS, SITE_LABEL_ENTER_OLD_ABI, SITE_LABEL_HELD, true},
	{"_ZN2at14RecordFunctionC1ENS_11RecordScopeE", QUERY_MARKERS, SITE_LABEL_CONSTRUCT, NO_EXIT,
	 true},
	{"_ZN2at14RecordFunction3endEv", QUERY_MARKERS, SITE_LABEL_END, NO_EXIT, true},
	{"_ZN5torch8autograd6Engine7executeE", QUERY_MARKERS, SITE_BACKWARD_ENTER,
	 SITE_BACKWARD_EXIT, false},
	{OPERATOR_PREFIX "7random_" OPERATOR_METHOD, QUERY_MARKERS, SITE_SEED, NO_EXIT, false},
	{OPERATOR_PREFIX "18randperm_generator" OPERATOR_METHOD, QUERY_MARKERS, SITE_SEED, NO_EXIT,
	 false},
	{GLOO_WORK "C2E", QUERY_MARKERS, SITE_GLOO_BEGIN, NO_EXIT, true},
	{GLOO_WORK "14finishWorkGlooEv", QUERY_MARKERS, SITE_GLOO_END, NO_EXIT, true},
	{"_ZN4c10d4Work6finishE", QUERY_MARKERS, SITE_GLOO_END, NO_EXIT,
	 true}, /* if that is inlined */
	{"__cxa_begin_catch", QUERY_CATCH, SITE_CATCH, NO_EXIT, false},
	{"_ZN5torch8autograd6Engine17evaluate_functionE", QUERY_OPERATORS, SITE_NODE_ENTER,
	 SITE_OPERATOR_EXIT, true},
	{"_ZN5torch8autograd4impl17set_gradient_edgeE", QUERY_OPERATORS, SITE_NODE_LINK, NO_EXIT,
	 true},
	{"_ZN5torch8autograd4impl14rebase_historyE", QUERY_OPERATORS, SITE_NODE_LINK, NO_EXIT,
	 true},
	{"_ZN3c1025ProfiledCPUMemoryReporter3NewEPvm", QUERY_ALLOCATOR, SITE_ALLOCATE, NO_EXIT,
	 true},
	{"_ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv", QUERY_ALLOCATOR, SITE_FREE, NO_EXIT, true},
	{"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", QUERY_ALLOCATOR,
	 SITE_DEVICE_MEMORY, NO_EXIT, true},
};

static const char *const LANDMARKS[LANDMARK_COUNT] = {
	[LANDMARK_UNDEFINED_TENSOR] = "_ZN3c1019UndefinedTensorImpl10_singletonE",
	[LANDMARK_UNSIGNED_TENSORS] = "_ZNK2at10TensorBase8data_ptrImEEPT_v",
	[LANDMARK_CONTIGUITY_POLICY] =
		"_ZNK3c1010TensorImpl36is_contiguous_nondefault_policy_implENS_12MemoryFormatE",
	[LANDMARK_SYMBOLIC_SIZES] = "_ZNK3c1010TensorImpl16sym_numel_customEv",
	[LANDMARK_STD_OPTIONAL] =
		"_ZN2at4_ops3sum4callERKNS_6TensorESt8optionalIN3c1010ScalarTypeEE",
	[LANDMARK_FUNCTION_TYPE] = "THPFunctionType",
	[LANDMARK_GLIBC] = "gnu_get_libc_version",
	[LANDMARK_SYSCALL] = "syscall",
	[LANDMARK_DLOPEN] = "dlopen",
	[LANDMARK_GLOO_VTABLE] = "_ZTVN4c10d16ProcessGroupGlooE",
	[LANDMARK_GLOO_SEQUENCE] = "_ZN4c10d16ProcessGroupGloo25getSequenceNumberForGroupEv",
	[LANDMARK_GLOO_TAG] = "_ZN4c10d16ProcessGroupGloo7nextTagEv",
};

/* The dispatcher hides these from every profiler (c10's ObservedOperators). */
static const char *const UNOBSERVED[] = {
	"aten::size", "aten::is_leaf", "aten::output_nr", "aten::_version", "aten::is_complex",
};

static void add_site(struct sites *sites, const struct elf_file *elf,
		     const struct flow_point *point, enum site_role role, uint32_t name)
{
	vec_push(&sites->list, (struct site){
				       .offset = elf_file_offset_of(elf, point->address),
				       .stack_used = point->stack_used,
				       .name = name,
				       .role = role,
				       .emulated = point->emulated,
			       });
}

/* The title and the inputs come last. Releases have added a context, a type, a number and a
 * timeout. */
static uint32_t gloo_arguments(const struct elf_file *elf, const char *symbol)
{
	uint32_t word = 2 + !!strstr(symbol, "4gloo7Context") + !!strstr(symbol, "6OpTypeE") +
			!!strstr(symbol, "6OpTypeEm") + !!strstr(symbol, "6chrono");
	uint32_t registers = elf_file_machine(elf) == EM_X86_64 ? 6 : REGISTER_WORDS;

	uint32_t number = word - 1 - !!strstr(symbol, "6chrono");

	if (!strstr(symbol, "PKcRK") || word + 1 == registers)
		return 0;
	return (word < registers ? word : REGISTER_WORDS + word - registers) |
	       (strstr(symbol, "3c108optional") ? GLOO_FLAG_FIRST : 0) |
	       (strstr(symbol, "6OpTypeEm") ? number << GLOO_NUMBER_SHIFT : 0);
}

static void add_marker(struct sites *sites, const struct elf_file *elf,
		       const struct elf_symbol *symbol, const struct marker *marker)
{
	uint64_t function = symbol->address;
	bool is_node = marker->entry == SITE_NODE_ENTER;
	struct flow_point entry, exits[FLOW_MAX_EXITS];
	int count = marker->exit == NO_EXIT
			    ? 0
			    : flow_find_exits(elf, function,
					      marker->exit == SITE_LABEL_HELD ? EXIT_LATE
									      : EXIT_AFTER_CALLS,
					      exits);

	int error = marker->query == QUERY_ALLOCATOR
			    ? flow_find_busy(elf, function, true, &entry, NULL)
			    : flow_find_entry(elf, function, marker->with_arguments, &entry);

	if (error || (is_node && count < 0))
		return;

	uint32_t name = is_node ? names_add(&sites->operators, NODE_NAME, strlen(NODE_NAME)) : 0;

	if (marker->entry == SITE_GLOO_BEGIN && !(name = gloo_arguments(elf, symbol->name)))
		return;
	add_site(sites, elf, &entry, marker->entry, name);
	for (int i = 0; i < count; i++) {
		if (exits[i].address != entry.address)
			add_site(sites, elf, &exits[i], marker->exit, name);
	}
}

static void note_landmark(struct landmarks *landmarks, const struct elf_file *elf,
			  const struct elf_symbol *symbol)
{
	if (!landmarks->code_offset && symbol->is_function) {
		landmarks->code_address = symbol->address;
		landmarks->code_offset = elf_file_offset_of(elf, symbol->address);
	}
	for (int i = 0; i < LANDMARK_COUNT; i++) {
		if (strcmp(symbol->name, LANDMARKS[i]) == 0) {
			landmarks->symbols[i].address = symbol->address;
			landmarks->symbols[i].size = symbol->size;
		}
	}
}

/* Before torch 2.0, Python's labels go through a function that is not exported. */
static void drop_labels(struct sites *sites)
{
	for (size_t i = sites->list.count; i-- > 0;) {
		uint16_t role = sites->list.items[i].role;

		if (role >= SITE_LABEL_ENTER && role <= SITE_LABEL_RELEASE)
			vec_remove(&sites->list, i);
	}
}

static void find_named(struct sites *sites, const struct elf_file *elf, enum site_query_kind query)
{
	bool seen[ARRAY_SIZE(MARKERS)] = {0}, has_labels = false;
	struct elf_symbol symbol;

	for (size_t cursor = 0; elf_file_next_symbol(elf, &cursor, &symbol);) {
		if (query != QUERY_MARKERS)
			note_landmark(&sites->landmarks, elf, &symbol);
		has_labels |= starts_with(symbol.name, SINCE_TORCH_2_0);
		for (size_t i = 0; i < ARRAY_SIZE(MARKERS); i++) {
			if (MARKERS[i].query != query || seen[i] ||
			    !starts_with(symbol.name, MARKERS[i].symbol))
				continue;
			seen[i] = true;
			add_marker(sites, elf, &symbol, &MARKERS[i]);
		}
	}
	if (!has_labels)
		drop_labels(sites);
}

/* If the symbol is <prefix><name><rest>, with the name mangled, returns its length; otherwise 0. */
static size_t parse_symbol(const char *symbol, const char *prefix, const char *rest,
			   const char **name)
{
	char *end;

	if (!starts_with(symbol, prefix))
		return 0;

	size_t length = strtoul(symbol + strlen(prefix), &end, 10);

	*name = end;
	return length <= UINT8_MAX && length < strlen(end) && starts_with(end + length, rest)
		       ? length
		       : 0;
}

static bool is_unobserved(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(UNOBSERVED); i++) {
		if (strcmp(name, UNOBSERVED[i]) == 0)
			return true;
	}
	return false;
}

static void add_operator(struct sites *sites, const struct elf_file *elf, uint64_t function,
			 const char *name, const struct call_plan *call)
{
	struct flow_point entry, branch, exits[FLOW_MAX_EXITS];
	struct float_plan floats;
	bool has_floats = arguments_float_registers(call); /* whose site the first branch is */
	int count = flow_find_busy(elf, function, call->known, &entry, exits);

	if (count < 0 || (has_floats && flow_find_entry(elf, function, true, &entry))) {
		names_add(&sites->unprobed, name, strlen(name));
		return;
	}

	uint32_t number = names_add(&sites->operators, name, strlen(name));
	uint64_t guard = guards_find(elf, function);
	size_t first = sites->list.count;

	add_site(sites, elf, &entry, SITE_OPERATOR_ENTER, number);
	vec_last(&sites->list)->call = *call;
	if (has_floats && !flow_find_saved_floats(elf, function, &branch, &floats) &&
	    branch.address != entry.address) {
		vec_last(&sites->list)->floats = floats;
		add_site(sites, elf, &branch, SITE_OPERATOR_FLOATS, number);
		vec_last(&sites->list)->floats = floats;
	}
	for (int i = 0; i < count; i++)
		add_site(sites, elf, &exits[i], SITE_OPERATOR_EXIT, number);
	for (size_t i = first; guard && i < sites->list.count; i++) {
		struct site *site = &sites->list.items[i];

		site->guard_distance = (int32_t)(guard - elf_file_address_of(elf, site->offset));
	}
}

/* torch 1.9 has no at::_ops. Its at::add(), at::add_out() and Tensor::add() each dispatch. */
static void find_old_operators(struct sites *sites, const struct elf_file *elf,
			       const struct schemas *schemas)
{
	struct elf_symbol function;

	for (size_t cursor = 0; elf_file_next_symbol(elf, &cursor, &function);) {
		const char *own;
		size_t length = parse_symbol(function.name, "_ZN2at", "E", &own);

		if (!length && !(length = parse_symbol(function.name, "_ZNK2at6Tensor", "E", &own)))
			continue;

		size_t skipped = starts_with(own, INLINED) ? min_u64(length, strlen(INLINED)) : 0;
		cleanup_free char *name =
			xasprintf("aten::%.*s", (int)(length - skipped), own + skipped);

		if (ends_with(name, "_out") || ends_with(name, "_outf"))
			*strrchr(name, '_') = '\0';
		if (schemas_have(schemas, name + strlen("aten::")) && !is_unobserved(name))
			add_operator(sites, elf, function.address, name, &(struct call_plan){0});
	}
}

static void find_operators(struct sites *sites, const struct elf_file *elf, bool with_arguments)
{
	struct calling_convention convention = {
		elf_file_machine(elf), sites->landmarks.symbols[LANDMARK_STD_OPTIONAL].address};
	cleanup(schemas_free) struct schemas schemas = {0};
	struct elf_symbol function;
	bool is_old = true;

	schemas_collect(&schemas, elf_file_section(elf, ".rodata"));
	for (size_t cursor = 0; elf_file_next_symbol(elf, &cursor, &function);) {
		const char *joined;
		size_t length =
			parse_symbol(function.name, OPERATOR_PREFIX, OPERATOR_METHOD, &joined);

		if (!length)
			continue;

		is_old = false;

		struct schema schema = schemas_find(&schemas, joined, length);
		cleanup_free char *name =
			xasprintf("aten::%.*s",
				  (int)(schema.name_length ? schema.name_length : length), joined);
		struct call_plan call = {0};

		if (with_arguments && schema.name_length)
			call = arguments_plan(function.name, schema.returns_object, convention);
		if (!is_unobserved(name))
			add_operator(sites, elf, function.address, name, &call);
	}
	if (is_old)
		find_old_operators(sites, elf, &schemas);
}

/*
 * The driver's functions are short wrappers with a branch after their one call. The runtime's need
 * their true returns, which tell whether a call of the driver lies inside.
 */
static void add_cuda_function(struct sites *sites, const struct elf_file *elf,
			      const struct elf_symbol *symbol, uint32_t index)
{
	bool is_driver = cuda_layer_of(cuda_function_at(index)) == LAYER_DRIVER;
	struct flow_point entry, exits[FLOW_MAX_EXITS];
	int count = flow_find_exits(elf, symbol->address,
				    is_driver ? EXIT_LAST_COUNTS : EXIT_RETURNS, exits);

	if (flow_find_entry(elf, symbol->address, true, &entry))
		return;
	for (int i = 0; i < count; i++) { /* after a tail call, others return there too */
		if (exits[i].address - symbol->address >= symbol->size ||
		    exits[i].address == entry.address)
			count = 0;
	}
	vec_for_each (site, &sites->list) {
		if (site->offset == elf_file_offset_of(elf, entry.address))
			return;
	}
	add_site(sites, elf, &entry, count > 0 ? SITE_CUDA_ENTER : SITE_CUDA_ENTER_ONLY, index);
	for (int i = 0; i < count; i++)
		add_site(sites, elf, &exits[i], SITE_CUDA_EXIT, index);
}

static void find_cuda(struct sites *sites, const struct elf_file *elf)
{
	struct elf_symbol symbol;

	for (size_t cursor = 0; elf_file_next_symbol(elf, &cursor, &symbol);) {
		int index = symbol.is_function ? cuda_function_of(symbol.name) : -1;

		if (index >= 0)
			add_cuda_function(sites, elf, &symbol, (uint32_t)index);
	}
}

static void find_collector(struct sites *sites, const struct elf_file *elf)
{
	struct flow_point entry, exits[FLOW_MAX_EXITS];
	uint64_t function = collector_find(elf);
	int count = function ? flow_find_exits(elf, function, EXIT_LAST_COUNTS, exits) : 0;

	if (count > 1) /* a call must pass only one */
		count = flow_find_exits(elf, function, EXIT_RETURNS, exits);
	if (count <= 0 || flow_find_entry(elf, function, false, &entry))
		return;
	add_site(sites, elf, &entry, SITE_COLLECTOR_ENTER, 0);
	for (int i = 0; i < count; i++)
		add_site(sites, elf, &exits[i], SITE_COLLECTOR_EXIT, 0);
}

void sites_find(struct sites *sites, const struct elf_file *elf, struct site_query query)
{
	struct flow_point point;

	if (query.kind == QUERY_CUDA)
		find_cuda(sites, elf);
	else if (query.kind == QUERY_COLLECTOR)
		find_collector(sites, elf);
	else if (query.kind != QUERY_LABEL_RELEASE)
		find_named(sites, elf, query.kind);
	else if (!flow_find_after_call(elf, elf_file_address_of(elf, query.return_offset), &point))
		add_site(sites, elf, &point, SITE_LABEL_RELEASE, 0);
	if (query.kind == QUERY_OPERATORS)
		find_operators(sites, elf, query.with_arguments);
}

void sites_free(struct sites *sites)
{
	vec_free(&sites->list);
	names_free(&sites->operators);
	names_free(&sites->unprobed);
}

bool sites_have(const struct sites *sites, enum site_role role)
{
	vec_for_each (site, &sites->list) {
		if (site->role == role)
			return true;
	}
	return false;
}
