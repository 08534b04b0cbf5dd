/* The kernel's side of a set of probes, which it places in slices. These calls block. */
#pragma once

#include "capture/kernel.h"
#include "target/libraries.h"

#define MAX_PROBE_LINKS 32

struct tracefs_event;

struct probe_links {
	const struct process *process;
	const struct library *library;
	enum uprobe_method method;
	int program;

	struct probe_link {
		int fd;
		struct tracefs_event *event;
		uint64_t cpu_ns; /* that placing it took */
		uint64_t last_offset;
	} list[MAX_PROBE_LINKS]; /* one for each slice */
	size_t count;
};

/* Attaching has succeeded, but the process does not have the breakpoints. */
#define ERROR_NOT_IN_MEMORY (-ESTALE)

int probe_links_add(struct probe_links *links, const uint64_t *offsets, size_t count);

/* Removes the latest slices, until `kept` are left. */
void probe_links_remove(struct probe_links *links, size_t kept);

/* Takes those breakpoints out of the children that the process has forked. */
void probe_links_sweep(const struct probe_links *links, const uint64_t *offsets, size_t count);

bool probe_links_has_breakpoint(const struct probe_links *links, uint64_t offset);
