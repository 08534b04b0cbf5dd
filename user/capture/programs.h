/* One target's BPF programs, with their ring. */
#pragma once

#include <sys/types.h>

#include "capture/content.h"
#include "capture/kernel.h"
#include "capture/ring_reader.h"
#include "target/sites.h"

struct programs;

struct program_options {
	enum uprobe_method method;
	struct content content; /* only the programs that it needs are loaded */
	record_handler *handler;
	void *context;
	bool watches_function;
	uint32_t ring_bytes; /* a power of two; 0 for RING_BYTES */
};

enum program_kind {
	PROGRAM_MARKERS,
	PROGRAM_OPERATORS,
	PROGRAM_MEMORY,
	PROGRAM_CUDA,
	PROGRAM_COLLECTOR,
	PROGRAM_SAMPLES, /* from here on, for perf events */
	PROGRAM_FUNCTION,
	PROGRAM_SWITCH, /* these two attach themselves */
	PROGRAM_WAKING,
	PROGRAM_COUNT,
};

/* Reports a failure. */
int programs_load(pid_t pid, const struct program_options *options, struct programs **ret);
void programs_unload(struct programs **programs);

int programs_fd(const struct programs *programs, enum program_kind kind);

/* Readable once a watch's ring is a quarter full. */
int programs_bell(const struct programs *programs);

/* Puts the scheduler's tracepoints in or takes them out. Fails if the kernel has refused them. */
int programs_follow_scheduler(struct programs *programs, bool follows);

/* Has the states of its main thread recorded, before any probe or sample has met it. */
void programs_follow_process(struct programs *programs, const struct process *process);

/* For a process whose addresses are not the trainer's. It lasts as long as that process. */
int programs_relocate(struct programs *programs, const struct process *process,
		      const struct relocation *relocation);

/* Tells the programs about sites that the library has mapped, before they are probed. */
int programs_add_sites(struct programs *programs, const struct sites *sites,
		       const struct library *library);

/* Writes take effect at once. */
struct probe_settings *programs_settings(struct programs *programs);
struct probe_counters programs_counters(const struct programs *programs);

/* As ring_reader_drain(). */
bool programs_drain(struct programs *programs, uint64_t deadline_ns);
