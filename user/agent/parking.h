/*
 * From 3.12 on, Python warns of a fork in a process that has several threads. Where the agent's is
 * the only other one, it ends before each fork, and the interpreter starts a new one afterwards.
 */
#pragma once

#include <stdbool.h>

/* Before the thread first starts. `resume` starts another, on the trainer's thread. */
void parking_init(void (*resume)(void));

/* The fork's handlers call these. The first must not hold a lock that the thread may need. */
void parking_before_fork(void);
void parking_in_parent(void);
void parking_in_child(void);

/* For the agent's thread. If the second returns true, the thread must end at once. */
bool parking_is_asked(void);
bool parking_accept(void);
