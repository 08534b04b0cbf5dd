/* What the running kernel can do, found by asking it and never from its version. */
#pragma once

#include <stdbool.h>

enum uprobe_method {
	UPROBES_AUTO,
	UPROBES_MULTI,	 /* one BPF link for many sites: Linux 6.6, usable from 6.10 */
	UPROBES_TRACEFS, /* one trace event with many sites */
};

/* BPF_TRACE_UPROBE_MULTI, which older headers lack. */
#define ATTACH_UPROBE_MULTI 48

/* Each reports what is missing and how to get it. */
int kernel_require_root(void);
int kernel_require_btf(void);
int kernel_require_uprobes(void);

/* Settles UPROBES_AUTO, and fails if the method cannot work here. Needs root. */
int kernel_choose_uprobes(enum uprobe_method *method);

/* All four. */
int kernel_prepare(enum uprobe_method *method);

static inline const char *kernel_uprobes_name(enum uprobe_method method)
{
	return method == UPROBES_MULTI ? "uprobe_multi" : "tracefs";
}

/* Whether the kernel keeps time by the counter that a process can read from its CPU. */
bool kernel_trusts_cpu_counter(void);
