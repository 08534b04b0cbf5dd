/* Reads the main thread's Python frames, which spares it a probe hit for each operator. */
#pragma once

#include "agent/writer.h"

/* Before any session. It may wait for the dynamic linker's lock. */
void stacks_prepare(void);

/* Returns false if this stack is left to BPF. */
bool stacks_write(struct writer *writer, enum stack_cause cause);
