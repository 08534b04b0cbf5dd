#include "timeline/calls.h"
#include "unit.h"

#define MS UINT64_C(1000000)

struct seen {
	uint64_t at_ms;
	enum stack_cause cause;
	char function; /* the stack's only one, or 0 */
};

struct rig {
	struct stack_table table;
	char spans[100];
};

static void describe(void *context, struct span span)
{
	struct rig *rig = context;
	size_t used = strlen(rig->spans);
	uint32_t name = stack_table_function(&rig->table, span.python.function)->name;

	snprintf(rig->spans + used, sizeof(rig->spans) - used, "%s:%d-%d ",
		 stack_table_string(&rig->table, name), (int)(span.begin_ns / MS),
		 (int)(span.end_ns / MS));
}

static uint32_t call_of(struct stack_table *table, char letter)
{
	uint32_t name = stack_table_add_string(table, (char[]){letter, 0});
	struct python_function function = {name, name, 1};
	struct python_call call = {.function = stack_table_add(&table->functions, &function)};

	return letter ? stack_table_add(&table->calls, &call) : 0;
}

static void expect(const char *spans, const struct seen *stacks)
{
	struct rig rig = {0};
	struct names names = {0};
	struct recording recording = {.stacks = &rig.table, .content.with_stack = true};
	struct calls calls = {
		.recording = &recording, .names = &names, .emit = describe, .context = &rig};

	for (const struct seen *seen = stacks; seen->at_ms; seen++)
		calls_observe(&calls, &(struct spool_stack){{.tid = 1, .time_ns = seen->at_ms * MS},
							    call_of(&rig.table, seen->function),
							    seen->cause});
	calls_cut(&calls, 100 * MS);
	assert_string_equal(rig.spans, spans);
	calls_deinit(&calls);
	names_free(&names);
	stack_table_free(&rig.table);
}

#define EXPECT(spans, ...) expect(spans, (struct seen[]){__VA_ARGS__, {0}})

TEST(a_lone_sample_does_not_end_all_calls)
{
	EXPECT("a:1-6 ", {1, STACK_SAMPLE, 'a'}, {2, STACK_SAMPLE, 0}, {3, STACK_SAMPLE, 'a'},
	       {4, STACK_SAMPLE, 'b'}, {5, STACK_SAMPLE, 'a'});
}

TEST(a_second_does_and_adds_no_time)
{
	EXPECT("a:1-5 b:9-10 ", {1, STACK_ASLEEP, 'a'}, {5, STACK_SAMPLE, 'b'},
	       {9, STACK_SAMPLE, 'b'});
}

TEST(one_sleep_outside_python_does)
{
	EXPECT("a:1-2 a:50-51 ", {1, STACK_SAMPLE, 'a'}, {2, STACK_ASLEEP, 0},
	       {50, STACK_SAMPLE, 'a'});
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_lone_sample_does_not_end_all_calls),
		cmocka_unit_test(a_second_does_and_adds_no_time),
		cmocka_unit_test(one_sleep_outside_python_does),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
