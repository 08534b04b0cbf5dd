/* The files that a process has mapped. Opening one also opens the process's memory. */
#pragma once

#include "target/process.h"

#define LIBTORCH "libtorch_cpu.so"
#define LIBTORCH_PYTHON "libtorch_python.so"
#define LIBC10 "libc10.so"
#define CXX_RUNTIME "libstdc++.so"
#define GPU_DRIVER "libcuda.so"
#define CUPTI_LIBRARY "libcupti"

struct mappings;

struct code_mapping {
	uint64_t start, end, offset;
};

/* The very file that a process has mapped, even if it was since deleted or replaced. */
struct library {
	int fd;	    /* opened with O_PATH, which never waits for the file system; see child.h */
	char *path; /* as the process knows it; for messages only */
	VEC(struct code_mapping) code;
};

/* 1 if it has mapped code from a file whose name starts so, 0 if not, or a negative errno. */
int process_has_library(const struct process *process, const char *name);

/* -ENOENT if it has not. Needs root. Reports nothing. */
int process_open_library(struct process *process, const char *name, struct library *ret);
int process_open_library_at(struct process *process, uint64_t address, struct library *ret);

/* By name, or by address if that is NULL. Reading a trainer's mappings takes milliseconds. */
int process_open_library_among(struct process *process, const struct mappings *mappings,
			       const char *name, uint64_t address, struct library *ret);
void library_close(struct library *library);

static inline bool library_holds(const struct library *library, uint64_t address)
{
	vec_for_each (mapping, &library->code) {
		if (address >= mapping->start && address < mapping->end)
			return true;
	}
	return false;
}

/* Between the file and the process's memory; 0 for what is not mapped as code. */
uint64_t library_address_of(const struct library *library, uint64_t offset);
uint64_t library_offset_of(const struct library *library, uint64_t address);
