/* Which processes are another's children. */
#pragma once

#include "target/process.h"

/* Appends them in the order of their pids. None that lives throughout the call is left out. */
void family_list_children(const struct process *parent, pid_list *children);

/* The same by looking at every process, which takes tens of milliseconds on a large node. */
void family_search_children(const struct process *parent, pid_list *children);
