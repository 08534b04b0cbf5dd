/* Many uprobes as one trace event, for kernels without uprobe_multi. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct tracefs_event;

int tracefs_attach(int program, int library, pid_t pid, const uint64_t *offsets, size_t count,
		   struct tracefs_event **ret);
void tracefs_detach(struct tracefs_event **event);

/* Removes the definitions that a killed profbpf left. Fails if tracefs cannot be reached. */
int tracefs_remove_stale_events(void);
