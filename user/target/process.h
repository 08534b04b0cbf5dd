/* A running process, held by descriptors so that a reused pid is never mistaken for it. */
#pragma once

#include <sys/types.h>

#include "base/vec.h"

#define LIBTORCH "libtorch_cpu.so"
#define LIBTORCH_PYTHON "libtorch_python.so"
#define LIBC10 "libc10.so"
#define LIBPYTHON "libpython3"
#define CXX_RUNTIME "libstdc++.so"
#define GPU_DRIVER "libcuda.so"
#define CUPTI_LIBRARY "libcupti"

struct process {
	pid_t pid;
	int pidfd;
	int dir;    /* /proc/PID */
	int memory; /* /proc/PID/mem, once process_open_library() has succeeded */
	char name[16];
};

struct mappings;

struct code_mapping {
	uint64_t start, end, offset;
};

/* The very file that a process has mapped, even if it was since deleted or replaced. */
struct library {
	int fd;
	char *path; /* as the process knows it; for messages only */
	VEC(struct code_mapping) code;
};

struct thread_name {
	uint32_t tid;
	char name[16];
};

typedef VEC(struct thread_name) thread_names;
typedef VEC(pid_t) pid_list;

/* Names one process for good, as a pid alone does not. */
struct dated_pid {
	pid_t pid;
	uint64_t start_ticks;
};

/* -ESRCH if there is no such process. Reports nothing; process_report() does. */
int process_open(struct process *process, pid_t pid);
void process_close(struct process *process);
int process_report(pid_t pid, int error);

/* From /proc/PID/stat. */
struct process_stat {
	char name[16];
	pid_t parent;
	uint64_t flags, start_ticks, virtual_bytes;
};

int process_read_stat(int dir, const char *path, struct process_stat *ret);

bool process_has_ended(const struct process *process);
int process_read(const struct process *process, uint64_t address, void *data, size_t size);

/* Reads a C string of under `size` bytes, which may end just before an unmapped page. */
int process_read_string(const struct process *process, uint64_t address, char *text, size_t size);

/* The last part of its executable's path, or "". The caller frees it. */
char *process_program_name(const struct process *process);

/* A number from a thread's status file, such as "Seccomp"; -1 if it has none. */
long process_thread_status(const struct process *process, pid_t tid, const char *field);
bool process_has_thread(const struct process *process, uint32_t tid);

/* Resident, and backed by no file; 0 if it is gone. */
uint64_t process_anonymous_bytes(const struct process *process);

/* How far its time namespace puts CLOCK_MONOTONIC ahead of the kernel's. */
int64_t process_clock_offset_ns(const struct process *process);

/* The id that a thread has in its own pid namespace; 0 if it is gone. */
uint32_t process_inner_thread_id(const struct process *process, uint32_t tid);

/* Each appends. */
void process_list_threads(const struct process *process, thread_names *threads);
void process_list_children(const struct process *process, pid_list *children);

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
