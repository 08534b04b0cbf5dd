/*
 * Claims are byte-range locks on one empty file. Each cgroup has a stretch of that file, and a
 * claim locks as many bytes of it as it asks for. The claims fit while no lock reaches past the
 * cgroup's room. The kernel makes each lock atomic, and drops it when its owner dies.
 */
#include "capture/memory_guard.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/io.h"
#include "target/memory_limits.h"
#include "target/site_cache.h"

#define CLAIMS_PATH SITE_CACHE_DIRECTORY "/memory-claims"
/* Cgroups whose ids agree in the remaining bits share a stretch, which errs on the safe side. */
#define STRETCH_BITS 40
#define STRETCH_BYTES (INT64_C(1) << STRETCH_BITS)
#define STRETCH_COUNT (UINT64_C(1) << (62 - STRETCH_BITS))

/* For what else each rank's window needs: its other probes, and writing its trace. */
#define RANK_MARGIN_BYTES (2 * MB)
#define STARTING_ROOM_BYTES (64 * MB)
/* A job with more room than this is left to the checks that follow, however large it has been. */
#define MOST_GROWTH_BYTES (512 * MB)

struct memory_guard {
	const struct process *process;
	struct memory_limits *theirs, *ours;
	bool is_starting;
};

struct memory_guard *memory_guard_create(const struct process *process, bool is_starting)
{
	struct memory_guard *guard = xcalloc(1, sizeof(*guard));

	*guard = (struct memory_guard){process, memory_limits_find(process->pid, process->pid),
				       memory_limits_find(getpid(), process->pid), is_starting};
	return guard;
}

void memory_guard_destroy(struct memory_guard **guard)
{
	if (!*guard)
		return;
	memory_limits_destroy(&(*guard)->theirs);
	memory_limits_destroy(&(*guard)->ours);
	free(*guard);
	*guard = NULL;
}

static uint64_t room_at(const struct memory_guard *guard, enum payer payer, size_t index)
{
	if (payer == PAYER_PROFBPF &&
	    !memory_limits_have(guard->ours, guard->theirs->cgroups[index].id))
		return UINT64_MAX;
	return memory_limits_room(guard->theirs, index);
}

uint64_t memory_guard_room(const struct memory_guard *guard, enum payer payer)
{
	uint64_t room = UINT64_MAX;

	for (size_t i = 0; i < guard->theirs->count; i++)
		room = min_u64(room, room_at(guard, payer, i));
	return room;
}

/* Where /run cannot be written, the claims of this profbpf's own ranks still add up. */
static int open_claims(void)
{
	static int file = -1;

	if (file < 0) {
		mkdir(SITE_CACHE_DIRECTORY, 0700);
		file = open(CLAIMS_PATH, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	}
	if (file < 0)
		file = memfd_create("profbpf-claims", MFD_CLOEXEC);
	return io_reopen(file, O_RDWR);
}

/* The end of another claim that lies in that range, or 0. */
static off_t find_other(int claim, off_t start, off_t length)
{
	struct flock lock = {.l_type = F_WRLCK, .l_start = start, .l_len = length};

	return !fcntl(claim, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK
		       ? lock.l_start + lock.l_len
		       : 0;
}

/* Locks the first gap that is long enough, and returns where the stretch's last claim then ends. */
static uint64_t lock_in_stretch(int claim, uint64_t cgroup, off_t bytes)
{
	off_t base = (off_t)(cgroup % STRETCH_COUNT) * STRETCH_BYTES, start = base, end;

	while (fcntl(claim, F_OFD_SETLK,
		     &(struct flock){.l_type = F_WRLCK, .l_start = start, .l_len = bytes})) {
		if (errno != EAGAIN)
			return UINT64_MAX;
		start = find_other(claim, start, bytes) ?: start;
	}
	for (start += bytes; (end = find_other(claim, start, base + STRETCH_BYTES - start));)
		start = end;
	return (uint64_t)(start - base);
}

int memory_guard_claim(const struct memory_guard *guard, enum payer payer, uint64_t bytes,
		       uint64_t margin)
{
	const struct memory_limits *limits = guard->theirs;
	cleanup_fd int claim = open_claims();

	if (claim < 0 || (limits->is_hidden && payer == PAYER_TRAINER))
		return -EDQUOT;
	for (size_t i = 0; i < limits->count; i++) {
		if (room_at(guard, payer, i) == UINT64_MAX)
			continue;

		/* The room is read after locking: a claim that has gone shows in the usage by then.
		 */
		uint64_t claimed =
			lock_in_stretch(claim, limits->cgroups[i].id, (off_t)max_u64(bytes, 1));
		uint64_t room = room_at(guard, payer, i);

		if (claimed > room || room - claimed < margin + SPARE_BYTES)
			return -EDQUOT;
	}
	return fd_take(&claim);
}

const char *memory_guard_reason(const struct memory_guard *guard)
{
	return guard->theirs->is_hidden ? HIDDEN_LIMIT : NEAR_LIMIT;
}

void memory_guard_settle(struct memory_guard *guard)
{
	guard->is_starting = false;
}

uint64_t memory_guard_margin(const struct memory_guard *guard, size_t ranks)
{
	const struct process *process = guard->process;
	long highest_kb = process_thread_status(process, process->pid, "VmHWM");
	long growth_kb =
		highest_kb -
		(guard->is_starting ? 0 : process_thread_status(process, process->pid, "VmRSS"));

	return ranks * RANK_MARGIN_BYTES +
	       min_u64(growth_kb > 0 ? ranks * (uint64_t)growth_kb << 10 : 0, MOST_GROWTH_BYTES);
}

/* Letting go takes a few tenths of a second, in which a job that is starting grows quickly. */
bool memory_guard_is_pressed(const struct memory_guard *guard, uint64_t coming_bytes)
{
	return memory_guard_room(guard, PAYER_TRAINER) < SPARE_BYTES / 2 ||
	       memory_guard_room(guard, PAYER_PROFBPF) <
		       coming_bytes + (guard->is_starting ? STARTING_ROOM_BYTES : SPARE_BYTES / 2);
}

void memory_guard_volunteer(void)
{
	static const char HIGHEST_SCORE[] = "1000";
	cleanup_fd int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

	io_write(score, HIGHEST_SCORE, strlen(HIGHEST_SCORE));
}
