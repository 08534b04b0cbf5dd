/*
 * The last minutes' samples of a Python stack, in bounded memory. They are kept in two generations,
 * each with its own table, and the older is dropped when the newer is full or old enough.
 */
#pragma once

#include "base/clock.h"
#include "capture/stack_reader.h"

#define STACK_LOG_NS (120 * NS_PER_S)

struct stack_sample {
	uint64_t time_ns;
	uint32_t call;
};

struct stack_generation {
	struct stack_table table;
	VEC(struct stack_sample) samples;
};

/* Starts zeroed, but for `python`. */
struct stack_log {
	struct python python;
	struct stack_reader reader; /* has the newer generation's table */
	struct stack_generation newer, older;
	uint64_t lost; /* samples that were unreadable, or dropped before their time */
};

void stack_log_deinit(struct stack_log *log);

void stack_log_add(struct stack_log *log, const struct rec_stack *record);

typedef void stack_visitor(void *context, const struct stack_table *table, uint32_t call,
			   uint64_t count);

void stack_log_visit(const struct stack_log *log, uint64_t since_ns, stack_visitor *visit,
		     void *context);
