/* Strings as in a library. The first is taken for an operator's name, the second for its symbol. */
#include <elf.h>

#include "fuzz.h"
#include "target/arguments.h"
#include "target/schemas.h"

FUZZ()
{
	size_t length = strnlen((const char *)data, size), rest = size - min_u64(size, length + 1);
	cleanup_free char *symbol = strndup((const char *)data + size - rest, rest);
	cleanup(schemas_free) struct schemas schemas = {0};

	schemas_collect(&schemas, (struct elf_bytes){data, size});

	struct schema schema = schemas_find(&schemas, (const char *)data, length);

	REQUIRE(schema.name_length <= length);
	for (int i = 0; i < 4; i++) {
		struct calling_convention convention = {i & 1 ? EM_AARCH64 : EM_X86_64, i & 2};
		struct call_plan plan = arguments_plan(symbol, schema.returns_object, convention);

		REQUIRE(!plan.known ||
			(plan.count <= MAX_ARGUMENTS && plan.stack_words <= MAX_STACK_WORDS));
	}
	return 0;
}
