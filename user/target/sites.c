#include "target/sites.h"

#include "target/flow.h"
#include "target/schemas.h"

#define ENTER_NEW "_ZN5torch8autograd8profiler25record_function_enter_new"
#define OPERATOR_PREFIX "_ZN2at4_ops"
#define OPERATOR_METHOD "4callE"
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
	{"__cxa_begin_catch", QUERY_CATCH, SITE_CATCH, NO_EXIT, false},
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

static void add_marker(struct sites *sites, const struct elf_file *elf, uint64_t function,
		       const struct marker *marker)
{
	struct flow_point entry, exits[FLOW_MAX_EXITS];

	if (sites_have(sites, marker->entry) ||
	    flow_find_entry(elf, function, marker->with_arguments, &entry))
		return;
	add_site(sites, elf, &entry, marker->entry, 0);
	if (marker->exit == NO_EXIT)
		return;

	int count = flow_find_exits(elf, function,
				    marker->exit == SITE_LABEL_HELD ? EXIT_LATE : EXIT_AFTER_CALLS,
				    exits);

	for (int i = 0; i < count; i++) {
		if (exits[i].address != entry.address)
			add_site(sites, elf, &exits[i], marker->exit, 0);
	}
}

static void find_markers(struct sites *sites, const struct elf_file *elf,
			 enum site_query_kind query)
{
	struct elf_function function;

	for (size_t cursor = 0; elf_file_next_function(elf, &cursor, &function);) {
		for (size_t i = 0; i < ARRAY_SIZE(MARKERS); i++) {
			if (MARKERS[i].query == query &&
			    starts_with(function.name, MARKERS[i].symbol))
				add_marker(sites, elf, function.address, &MARKERS[i]);
		}
	}
}

/* If the symbol is at::_ops::<joined>::call, returns the length of <joined>; otherwise 0. */
static size_t parse_operator_symbol(const char *symbol, const char **joined)
{
	char *end;

	if (!starts_with(symbol, OPERATOR_PREFIX))
		return 0;

	size_t length = strtoul(symbol + strlen(OPERATOR_PREFIX), &end, 10);

	*joined = end;
	return length <= UINT8_MAX && length < strlen(end) &&
			       starts_with(end + length, OPERATOR_METHOD)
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
			 const char *name)
{
	struct flow_point entry, exits[FLOW_MAX_EXITS];
	int count = flow_find_exits(elf, function, EXIT_AFTER_CALLS, exits);

	if (count < 0 || flow_find_entry(elf, function, false, &entry)) {
		names_add(&sites->unprobed, name, strlen(name));
		return;
	}

	uint32_t number = names_add(&sites->operators, name, strlen(name));

	add_site(sites, elf, &entry, SITE_OPERATOR_ENTER, number);
	for (int i = 0; i < count; i++)
		add_site(sites, elf, &exits[i], SITE_OPERATOR_EXIT, number);
}

static void find_operators(struct sites *sites, const struct elf_file *elf)
{
	cleanup(names_free) struct names schemas = {0};
	struct elf_function function;

	schemas_collect(&schemas, elf_file_section(elf, ".rodata"));
	for (size_t cursor = 0; elf_file_next_function(elf, &cursor, &function);) {
		const char *joined;
		size_t length = parse_operator_symbol(function.name, &joined);

		if (!length)
			continue;

		size_t own = schemas_name_length(&schemas, joined, length);
		cleanup_free char *name =
			xasprintf("aten::%.*s", (int)(own ? own : length), joined);

		if (!is_unobserved(name))
			add_operator(sites, elf, function.address, name);
	}
}

void sites_find(struct sites *sites, const struct elf_file *elf, struct site_query query)
{
	struct flow_point point;

	switch (query.kind) {
	case QUERY_MARKERS:
	case QUERY_CATCH:
		find_markers(sites, elf, query.kind);
		break;
	case QUERY_OPERATORS:
		find_operators(sites, elf);
		break;
	case QUERY_LABEL_RELEASE:
		if (!flow_find_after_call(elf, elf_file_address_of(elf, query.return_offset),
					  &point))
			add_site(sites, elf, &point, SITE_LABEL_RELEASE, 0);
		break;
	}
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

void sites_describe_limits(const struct sites found[QUERY_COUNT], messages *limits)
{
	const struct sites *markers = &found[QUERY_MARKERS];
	const struct names *unprobed = &found[QUERY_OPERATORS].unprobed;

	if (!(sites_have(markers, SITE_LABEL_ENTER) ||
	      sites_have(markers, SITE_LABEL_ENTER_OLD_ABI)) ||
	    !sites_have(markers, SITE_LABEL_CONSTRUCT) || !sites_have(markers, SITE_LABEL_END))
		vec_push(
			limits,
			xstrdup("labels: this libtorch has no record_function that profbpf knows"));
	if (!sites_have(markers, SITE_BACKWARD_EXIT))
		vec_push(limits, xstrdup("backward passes: this libtorch has no autograd engine "
					 "that profbpf knows"));
	if (!sites_have(&found[QUERY_CATCH], SITE_CATCH))
		vec_push(limits,
			 xstrdup("the end of operators that throw: no libstdc++ is loaded"));
	if (unprobed->list.count)
		vec_push(limits,
			 xasprintf("%zu operators, such as %s: their code could not be followed",
				   unprobed->list.count, names_get(unprobed, 0)->text));
}
