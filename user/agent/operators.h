/* Records torch's RecordFunction events. Calls to these must not overlap each other, or a fork. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Once. `in_child` is called by a callback that finds itself in a forked process. */
bool operators_init(void (*in_child)(void));

void operators_start(bool with_inputs);

/* Callbacks that are under way, and the ends of open events, still run after it. */
void operators_stop(void);

/* Any thread may call this, at any time. */
void operators_note_block(const void *address, size_t bytes);
