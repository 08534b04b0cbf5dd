/*
 * Keeps what profbpf causes within the memory limits of a trainer's cgroups. Probed pages, the
 * agent and CUPTI are charged to the trainer. Rings and rendering are charged to profbpf, which
 * matters where both are below one limit, as in the trainer's own container or Slurm job.
 *
 * A cgroup's usage shows only what has been charged so far. So anything large is claimed first, and
 * the claims of all ranks and of every profbpf on the machine must fit together.
 */
#pragma once

#include "target/process.h"

#define MB (UINT64_C(1) << 20)
/* This much is always left for the trainer's own needs in another part of its step. */
#define SPARE_BYTES (16 * MB)

#define HIDDEN_LIMIT                                                                               \
	"the job's memory limit cannot be seen; give profbpf the host's /sys/fs/cgroup and "       \
	"--cgroupns=host"
#define NEAR_LIMIT "the job is too near its cgroup's memory limit"

enum payer {
	PAYER_TRAINER,
	PAYER_PROFBPF,
};

struct memory_guard;

/* The process must outlive the guard. `is_starting`: it has yet to make its first step. */
struct memory_guard *memory_guard_create(const struct process *process, bool is_starting);
void memory_guard_destroy(struct memory_guard **guard);

/* The least room under any limit that the payer shares with the trainer; UINT64_MAX for no limit.
 */
uint64_t memory_guard_room(const struct memory_guard *guard, enum payer payer);

/* For the few pages without which nothing can be recorded. They pass where a limit is hidden. */
static inline bool memory_guard_fits(const struct memory_guard *guard, uint64_t bytes)
{
	return memory_guard_room(guard, PAYER_TRAINER) >= bytes + SPARE_BYTES;
}

/*
 * Claims memory that a capture can do without, if `margin` more would fit too. Returns a descriptor
 * that holds the claim until it is closed, or -EDQUOT. Under a hidden limit it always fails.
 */
int memory_guard_claim(const struct memory_guard *guard, enum payer payer, uint64_t bytes,
		       uint64_t margin);

/* About the most that the child which writes a trace takes, for so many bytes of records. */
static inline uint64_t memory_for_rendering(uint64_t spool_bytes)
{
	return 4 * MB + min_u64(4 * spool_bytes, 64 * MB);
}

/* Why a claim has failed: HIDDEN_LIMIT or NEAR_LIMIT. */
const char *memory_guard_reason(const struct memory_guard *guard);

/* Notes that the trainer has made a step, and so has shown how much it needs. */
void memory_guard_settle(struct memory_guard *guard);

/*
 * What a job of so many ranks may yet take, and a claim should therefore leave. Each may return to
 * its highest resident size. One that is still starting may double.
 */
uint64_t memory_guard_margin(const struct memory_guard *guard, size_t ranks);

/* Whether the job is about to need what profbpf holds, with `coming_bytes` more that it will take.
 */
bool memory_guard_is_pressed(const struct memory_guard *guard, uint64_t coming_bytes);

/* Makes this process and its later children the first that the kernel kills for memory. */
void memory_guard_volunteer(void);
