/* SIGSTOP cannot be refused, but a timer's SIGCONT undoes it. */
#pragma once

#include <stdint.h>

/* Until the next call, a stop of this process lasts no longer than that. 0 lifts the limit. */
void revival_set(uint64_t longest_stop_ns);
