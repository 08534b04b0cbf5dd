/* A process's CPython: where its frames are, and what its code objects say. */
#pragma once

#include "records.h"
#include "target/symbols.h"

struct python {
	const struct process *process;
	unsigned minor; /* of version 3 */
	struct python_layout layout;
	uint64_t runtime, runtime_size; /* _PyRuntime. The only futexes in it are the GIL's. */
	uint64_t interpreter;
	uint64_t code_type, stop_iteration;
	uint64_t gc_collect; /* PyGC_Collect, which also tells the file that holds its code */
	uint16_t code_lines, code_instructions;
	uint16_t ascii_header;
	uint32_t max_line_table; /* code with a longer one is unreadable; the owner may lower it */
};

struct python_code {
	char *name, *file; /* UTF-8 */
	int first_line;
	uint8_t *lines;
	size_t lines_size;
};

/* What a program or a library exports if it is CPython. */
struct python_symbols {
	struct loaded_symbol runtime;
	uint64_t code_type, stop_iteration, gc_collect;
	unsigned minor;
};

/* Checks the layout on a live frame, and returns -ENOTSUP if it is not one that we know. */
int python_init(struct python *python, const struct process *process,
		const struct python_symbols *symbols);

/*
 * Finds the CPython that the process runs, in whichever file, and fails with -ENOENT if it has
 * none. Otherwise as python_init(). The process's memory must be open.
 */
int python_find(struct python *python, const struct process *process,
		const struct mappings *mappings);

/* Fails if the frame's code object has been freed since. */
int python_read_code(const struct python *python, const struct python_frame *frame,
		     struct python_code *ret);
void python_code_free(struct python_code *code);

int python_line(const struct python *python, const struct python_code *code, uint32_t position);

/* Whether the qualified name is the pattern, or ends with it after a dot. */
bool python_name_matches(const char *name, const char *pattern);

/* The outermost function of that name that a thread is in just now. Its `check` is 0 for none. */
struct python_frame python_find_running(const struct python *python, const char *pattern);

struct running_frame {
	uint64_t address;
	struct python_frame frame;
};

struct running_thread {
	uint64_t pthread;
	VEC(struct running_frame) frames; /* innermost first; the caller frees it */
	bool is_cut;			  /* there are too many, or they go round in a circle */
};

/* Gives the thread whose state lies at `*state`, which begins as 0, and moves that on. False at the
 * end. */
bool python_next_thread(const struct python *python, uint64_t *state, struct running_thread *ret);

/* 0 if it cannot be read. */
uint64_t python_peek(const struct python *python, uint64_t address);

/* NULL if it is no str. The caller frees it. */
char *python_read_string(const struct python *python, uint64_t string);

/* code_check() of what lies there now. */
uint32_t python_code_check(const struct python *python, uint64_t code);

uint64_t python_first_instruction(const struct python *python, uint64_t code);

/* The address of the flag that is set while garbage is collected, or 0. */
uint64_t python_collecting_flag(const struct python *python);

/* Whether it is a file of Python's, of an installed package, or that Inductor wrote. */
bool python_is_library(const char *path);
