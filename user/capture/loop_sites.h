/* What the Python stack at a DataLoader's fetch or seed says of the loop around it. */
#pragma once

#include "capture/phase.h"
#include "capture/stack_reader.h"

struct loop_site {
	uint32_t id;	   /* the same for the same stack; 0 if none was read */
	uint32_t pass;	   /* differs between two passes over Lightning's loader; or 0 */
	enum phase phase;  /* where a framework's own frames tell it; never PHASE_TRAIN */
	uint32_t iterator; /* differs between two loaders that are being read; or 0 */
	bool loops_back;   /* the code has jumped back to an earlier line since the fetch before */
	bool seems_to_evaluate; /* by a function's name, or by a decorator such as torch.no_grad */
	bool in_loader;
	bool reads_ahead; /* each batch is handed on only after the next fetch */
};

struct loop_site loop_site_of(const struct stack_table *table, uint32_t call);

/* What the stack that was read last says of the objects in its frames. */
struct loop_objects {
	uint32_t pass, iterator;
};

struct loop_objects loop_objects_of(const struct stack_reader *reader);

/* Whether the second stack is at an earlier line, in the innermost frame that they share. */
bool loop_goes_back(const struct stack_table *table, uint32_t from, uint32_t to);

/* The span that this function stands for, if it calls one of Lightning's hooks; or NULL. */
const char *loop_hook_name(const struct stack_table *table, uint32_t function);
