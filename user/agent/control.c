/*
 * The agent's first thread. It sleeps on a futex in the shared memory until a profbpf asks for
 * something, and holds no descriptor, so there is nothing for the trainer to close or inherit.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/allocator.h"
#include "agent/gpu.h"
#include "agent/lease.h"
#include "agent/lifetime.h"
#include "agent/operators.h"
#include "agent/parking.h"
#include "agent/stacks.h"
#include "agent/torch.h"
#include "agent/writer.h"

#define TICK_MS 250
#define CHUNKS_AT_ONCE 16

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

static uint32_t abilities, answered;

static void *map_or_null(size_t size, int flags, int fd, int advice)
{
	void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);

	if (address != MAP_FAILED && madvise(address, size, advice) == 0)
		return address;
	if (address != MAP_FAILED)
		munmap(address, size);
	return NULL;
}

/* Sealed, so that profbpf's mapping of it cannot be pulled away. */
static struct agent_memory *create_memory(void)
{
	int fd = (int)syscall(SYS_memfd_create, AGENT_MEMORY_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct agent_memory *memory = NULL;

	if (fd < 0)
		return NULL;
	if (ftruncate(fd, sizeof(*memory)) == 0 &&
	    syscall(SYS_fcntl, fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
		memory = map_or_null(sizeof(*memory), MAP_SHARED, fd, MADV_DONTFORK);
	close(fd);
	return memory;
}

static bool set_up(void)
{
	if (!operators_init(lifetime_in_child) || !lifetime_lock())
		return false;
	session = map_or_null(sizeof(*session), MAP_PRIVATE | MAP_ANONYMOUS, -1, MADV_WIPEONFORK);
	if (session)
		session->memory = create_memory();
	lifetime_unlock();
	if (!session || !session->memory)
		return false;

	struct agent_control *control = &session->memory->control;

	madvise(session->memory, sizeof(*session->memory), MADV_DONTDUMP);
	control->protocol = AGENT_PROTOCOL;
	control->hook = (uintptr_t)hook;
	__atomic_store_n(&control->magic, AGENT_MAGIC, __ATOMIC_RELEASE);
	return true;
}

/* The mapping stays, because a callback may still be writing to it. */
static void end_session(void)
{
	if (!session_id())
		return;
	__atomic_store_n(&session->id, 0, __ATOMIC_RELEASE);
	if (lifetime_lock()) {
		operators_stop();
		lifetime_unlock();
	}
}

static void free_chunks(void)
{
	madvise(session->memory->chunks, sizeof(session->memory->chunks), MADV_REMOVE);
}

static void begin_session(const struct agent_request *request)
{
	struct clock_reading began = request->wanted & AGENT_QUICK_CLOCK
					     ? clock_take_reading()
					     : (struct clock_reading){0};

	/* In pieces, because the trainer's own mmap calls wait for each. */
	for (size_t i = 0; i < AGENT_CHUNKS; i += CHUNKS_AT_ONCE)
		madvise(&session->memory->chunks[i], CHUNKS_AT_ONCE * sizeof(struct agent_chunk),
			MADV_POPULATE_WRITE);
	session->wanted = request->wanted & abilities;
	session->tensors = request->tensors;
	session->python = request->python;
	session->counter = session->wanted & AGENT_QUICK_CLOCK ? clock_measure_rate(began)
							       : (struct counter_rate){0};
	__atomic_store_n(&session->id, request->session, __ATOMIC_RELEASE);
	if ((session->wanted & AGENT_OPERATORS) && lifetime_lock()) {
		operators_start(session->wanted & AGENT_INPUTS);
		if ((session->wanted & AGENT_ALLOCATIONS) && !allocator_watch())
			abilities &= ~AGENT_ALLOCATIONS;
		lifetime_unlock();
	}
}

/* Looking for torch waits for an import that is under way, so it comes before the lock. */
static void measure_torch(void)
{
	uint32_t found = torch_find();

	stacks_prepare();
	if (found)
		allocator_find(torch.library, operators_note_block);
	if (!found || !lifetime_lock())
		return;
	abilities = torch_measure(found) | AGENT_QUICK_CLOCK;
	lifetime_uses_torch();
	lifetime_unlock();
}

static void answer(struct agent_control *control, uint32_t requested)
{
	struct agent_request request = control->request;

	end_session();
	if (!abilities)
		measure_torch();
	abilities &= ~AGENT_ALLOCATIONS;
	if (abilities && allocator_is_free_to_watch())
		abilities |= AGENT_ALLOCATIONS;
	if (request.session)
		begin_session(&request);
	else
		free_chunks();
	control->abilities = abilities;
	__atomic_store_n(&control->answered, requested, __ATOMIC_RELEASE);
}

static void lapse(struct agent_control *control)
{
	__atomic_store_n(&control->lapsed_session, session_id(), __ATOMIC_RELEASE);
	end_session();
	free_chunks();
}

static uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* Being woken for a fork is no tick, but a trainer that forks all the time must still have them. */
static void attend(struct agent_control *control)
{
	static struct lease lease;
	static uint64_t attended_ms;
	uint32_t requested = __atomic_load_n(&control->requested, __ATOMIC_ACQUIRE);

	if (requested == answered && parking_is_asked() && now_ms() < attended_ms + TICK_MS)
		return;
	attended_ms = now_ms();
	__atomic_fetch_add(&control->pulse, 1, __ATOMIC_RELAXED);
	gpu_start_if_asked();
	if (lease_has_run_out(&lease, requested != answered, TICK_MS) && session_id())
		lapse(control);
	else if (requested != answered)
		answer(control, answered = requested);
}

static void *serve(void *unused)
{
	const struct timespec tick = {.tv_nsec = TICK_MS * 1000000L};

	prctl(PR_SET_NAME, AGENT_CODE_NAME);
	if (!session && !set_up())
		return unused;

	struct agent_control *control = &session->memory->control;

	while (lease_wait(&control->requested, answered, session_id() ? &tick : NULL)) {
		attend(control);
		if (parking_accept())
			return unused;
	}
	lapse(control);
	return unused;
}

/* Without a thread, nothing would ever end a session. */
static void resume(void)
{
	if (!lifetime_start_thread(serve) && session_id())
		lapse(&session->memory->control);
}

/*
 * The descriptor in the name that we were loaded by will be closed, and its number used again.
 * A debugger that opened that name could block on a pipe, or eat the trainer's data.
 */
static void forget_descriptor(void)
{
	Dl_info self;

	if (dladdr(&abilities, &self) && strncmp(self.dli_fname, "/proc/self/fd/", 14) == 0)
		memcpy((char *)self.dli_fname, AGENT_CODE_NAME, sizeof(AGENT_CODE_NAME));
}

/* It runs on one of the trainer's threads, which it should give back at once. */
__attribute__((constructor)) static void on_load(void)
{
	forget_descriptor();
	parking_init(resume);
	if (lifetime_init())
		lifetime_start_thread(serve);
}

/* The driver calls this after loading the file that CUDA_INJECTION64_PATH names. 1 is success. */
__attribute__((visibility("default"))) int InitializeInjection(void);

int InitializeInjection(void)
{
	return 1;
}
