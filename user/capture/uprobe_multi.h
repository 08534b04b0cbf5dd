/* uprobe_multi through the system call, since libbpf 1.1 has no wrapper for it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns a program that does nothing. */
int uprobe_load_empty_program(bool for_multi);

/* 1 or 0; a negative errno if no BPF program can be loaded at all. */
int uprobe_multi_works(void);

/* Returns a link. Closing it removes the probes. */
int uprobe_multi_attach(int program, int library, pid_t pid, const uint64_t *offsets, size_t count);
