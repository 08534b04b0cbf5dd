/* One target's BPF programs, with their ring. */
#pragma once

#include <sys/types.h>

#include "capture/kernel.h"
#include "records.h"

struct programs;

typedef void record_handler(void *context, const struct rec_header *record);

/* Reports a failure. */
int programs_load(pid_t pid, enum uprobe_method method, record_handler *handler, void *context,
		  struct programs **ret);
void programs_unload(struct programs **programs);

int programs_operator_fd(const struct programs *programs);
int programs_marker_fd(const struct programs *programs);

/* Tells the marker program about a site, before it is probed. -E2BIG past MAX_MARKER_SITES. */
int programs_add_marker(struct programs *programs, struct marker_site site);

struct probe_counters programs_counters(const struct programs *programs);

/* Hands over the records up to `now_ns` at least, and not endlessly more if they keep coming. */
void programs_drain(struct programs *programs, __u64 now_ns);
