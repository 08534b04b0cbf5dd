/*
 * A process's place in torch.distributed's default group. That is the only record of its rank if
 * it was started by torch.multiprocessing.spawn or by Lightning, or passed the rank as an argument.
 */
#pragma once

#include "target/python.h"

struct process_group {
	long rank, size;
	char *init_method; /* without its query, or NULL; the caller frees it */
};

/* -ENOENT if the process is in no group, and -ENOTSUP if its group cannot be read. */
int process_group_read(const struct python *python, struct process_group *ret);
