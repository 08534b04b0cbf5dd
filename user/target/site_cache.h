/*
 * Keeps what a search has found, until the machine restarts. A wrong site corrupts a trainer's
 * code, and anyone can give a library another's build id. So an entry is for one unchanged file on
 * one mount, and for one build of profbpf. Every failure is only a miss.
 */
#pragma once

#include "target/sites.h"

#define SITE_CACHE_DIRECTORY "/run/profbpf"

/* It has no padding. A zeroed one matches nothing. */
struct site_key {
	uint64_t program;
	uint64_t kind, return_offset, with_arguments;
	uint64_t mount, process; /* the second only where the kernel reuses mounts' ids */
	uint64_t device, inode, size, changed_ns;
};

struct site_key site_cache_key(const struct process *process, const struct library *library,
			       struct site_query query);

/* Returns whether it has filled `sites`, which must be empty. */
bool site_cache_read(const char *directory, const struct site_key *key, struct sites *sites);
void site_cache_write(const char *directory, const struct site_key *key, const struct sites *sites);
