/*
 * Starts a thread or a child on the caller's CPU. Where none is idle the kernel would as soon pick
 * the trainer's, although the caller is about to sleep: the newcomer then waits milliseconds for
 * its turn, and takes that turn from the trainer.
 */
#pragma once

#include <sched.h>

/* Returns the CPUs that were allowed, or none if nothing has changed. */
static inline cpu_set_t affinity_pin(void)
{
	cpu_set_t allowed, here = {0};
	int cpu = sched_getcpu();

	if (cpu < 0 || sched_getaffinity(0, sizeof(allowed), &allowed))
		return here;
	CPU_SET(cpu, &here);
	sched_setaffinity(0, sizeof(here), &here);
	return allowed;
}

/* For the caller, and for what it has started. */
static inline void affinity_restore(const cpu_set_t *allowed)
{
	if (CPU_COUNT(allowed))
		sched_setaffinity(0, sizeof(*allowed), allowed);
}
