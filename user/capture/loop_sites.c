#include "capture/loop_sites.h"

#include "target/python.h"

/* By file and plain name, as code objects have qualified names only from Python 3.11. */
struct frame_pattern {
	const char *file, *function; /* any function if NULL */
};

/* A later phase wins over an earlier one: a test runs in Lightning's evaluation loop. */
static const struct {
	struct frame_pattern frame;
	enum phase phase;
} PHASES[] = {
	{{"/loops/evaluation_loop.py", NULL}, PHASE_VALIDATION},
	{{"/trainer/trainer.py", "_test_impl"}, PHASE_TEST},
	{{"/loops/prediction_loop.py", NULL}, PHASE_PREDICT},
	{{"/mmengine/runner/loops.py", "ValLoop.run"}, PHASE_VALIDATION},
	{{"/mmengine/runner/runner.py", "val"}, PHASE_VALIDATION},
	{{"/mmengine/runner/runner.py", "test"}, PHASE_TEST},
	{{"/transformers/trainer.py", "evaluation_loop"}, PHASE_VALIDATION},
	{{"/transformers/trainer.py", "predict"}, PHASE_PREDICT},
};

static const struct frame_pattern LOADER = {"/utils/data/dataloader.py", NULL};
static const struct frame_pattern GRAD_MODE = {"/utils/_contextlib.py", "decorate_context"};
static const struct frame_pattern READS_AHEAD = {"/accelerate/data_loader.py", "__iter__"};
static const struct frame_pattern ONE_PASS = {"/utilities/combined_loader.py", "__next__"};
static const struct frame_pattern IGNITE_RUN = {"/ignite/engine/engine.py", "run"};

static const struct {
	struct frame_pattern frame;
	const char *name;
} HOOKS[] = {
	{{"/loops/optimization/automatic.py", "closure"}, "training_step_and_backward"},
	{{"/loops/optimization/manual.py", "advance"}, "training_step_and_backward"},
	{{"/strategies/strategy.py", "training_step"}, "training_step"},
	{{"/strategies/strategy.py", "backward"}, "backward"},
	{{"/strategies/strategy.py", "validation_step"}, "validation_step"},
	{{"/strategies/strategy.py", "test_step"}, "test_step"},
	{{"/strategies/strategy.py", "predict_step"}, "predict_step"},
};

static bool matches(const struct stack_table *table, uint32_t id, struct frame_pattern pattern)
{
	const struct python_function *function = stack_table_function(table, id);

	return function->file &&
	       ends_with(stack_table_string(table, function->file), pattern.file) &&
	       (!pattern.function ||
		python_name_matches(stack_table_string(table, function->name), pattern.function));
}

static bool suggests_evaluation(const struct stack_table *table, uint32_t function)
{
	const char *name = stack_table_string(table, stack_table_function(table, function)->name);

	return matches(table, function, GRAD_MODE) || strstr(name, "eval") || strstr(name, "valid");
}

struct loop_site loop_site_of(const struct stack_table *table, uint32_t call)
{
	struct loop_site site = {.id = call};
	unsigned engines = 0;

	for (; call; call = stack_table_call(table, call)->caller) {
		uint32_t function = stack_table_call(table, call)->function;

		for (size_t i = 0; i < ARRAY_SIZE(PHASES); i++) {
			if (PHASES[i].phase > site.phase &&
			    matches(table, function, PHASES[i].frame))
				site.phase = PHASES[i].phase;
		}
		site.seems_to_evaluate |= suggests_evaluation(table, function);
		site.in_loader |= matches(table, function, LOADER);
		site.reads_ahead |= matches(table, function, READS_AHEAD);
		engines += matches(table, function, IGNITE_RUN);
	}
	if (engines > 1 && site.phase == PHASE_UNKNOWN)
		site.phase = PHASE_VALIDATION;
	return site;
}

/* Of the innermost frame that fits, or 0. */
static uint32_t self_of(const struct stack_reader *reader, struct frame_pattern pattern)
{
	for (size_t i = reader->depth; i-- > 0;) {
		if (matches(&reader->table,
			    stack_table_call(&reader->table, reader->calls[i])->function, pattern))
			return (uint32_t)(reader->frames[i].self >> 4);
	}
	return 0;
}

/* Lightning makes each pass's iterator while the last one still lives, so their addresses differ.
 */
struct loop_objects loop_objects_of(const struct stack_reader *reader)
{
	return (struct loop_objects){self_of(reader, ONE_PASS), self_of(reader, LOADER)};
}

bool loop_goes_back(const struct stack_table *table, uint32_t from, uint32_t to)
{
	/* A call comes after its caller in the table, so the later one is never the shared frame.
	 */
	while (from && to && from != to) {
		const struct python_call *a = stack_table_call(table, from),
					 *b = stack_table_call(table, to);

		if (a->caller == b->caller)
			return a->function == b->function && b->line < a->line;
		if (a->caller > b->caller)
			from = a->caller;
		else
			to = b->caller;
	}
	return false;
}

const char *loop_hook_name(const struct stack_table *table, uint32_t function)
{
	for (size_t i = 0; i < ARRAY_SIZE(HOOKS); i++) {
		if (matches(table, function, HOOKS[i].frame))
			return HOOKS[i].name;
	}
	return NULL;
}
