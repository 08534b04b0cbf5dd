/* A running process, held by descriptors so that a reused pid is never mistaken for it. */
#pragma once

#include <sys/types.h>

#include "base/vec.h"

struct process {
	pid_t pid;
	int pidfd;
	int dir;    /* /proc/PID */
	int memory; /* /proc/PID/mem, once process_open_library() has succeeded */
	char name[16];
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
	char state; /* as ps shows it */
	pid_t parent;
	uint64_t flags, start_ticks, virtual_bytes;
};

int process_read_stat(const struct process *process, struct process_stat *ret);
int process_read_stat_of(pid_t pid, struct process_stat *ret);

/* Each gives 0 if it is gone. */
pid_t process_parent_of(pid_t pid);
char process_thread_state(const struct process *process, uint32_t tid);

bool process_has_ended(const struct process *process);
/*
 * The next five are in process_io.c. They can wait for as long as the process waits for a hung
 * mount, unless deadline.h is enforced: they then fail with -ETIMEDOUT.
 */

/* As openat() and io_read_file(), in its directory under /proc. */
int process_open_file(const struct process *process, const char *name, int flags);
int process_read_file(const struct process *process, const char *name, size_t limit, char **text,
		      size_t *length);

/* Returns a descriptor for `memory`, which serves until the process calls exec. */
int process_open_memory(const struct process *process);
int process_read(const struct process *process, uint64_t address, void *data, size_t size);

/* Reads a C string of under `size` bytes, which may end just before an unmapped page. */
int process_read_string(const struct process *process, uint64_t address, char *text, size_t size);

/* A number from a thread's status file, such as "Seccomp"; -1 if it has none. */
long process_thread_status(const struct process *process, pid_t tid, const char *field);
bool process_has_thread(const struct process *process, uint32_t tid);

/* Resident, and backed by no file; 0 if it is gone. */
uint64_t process_anonymous_bytes(const struct process *process);

/* How far its time namespace puts CLOCK_MONOTONIC ahead of the kernel's. */
int64_t process_clock_offset_ns(const struct process *process);

/* The id that a thread has in its own pid namespace; 0 if it is gone. */
uint32_t process_inner_thread_id(const struct process *process, uint32_t tid);

/* It appends. */
void process_list_threads(const struct process *process, thread_names *threads);
