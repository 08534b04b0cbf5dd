#include "agent/parking.h"

#include <fcntl.h>
#include <string.h>

#include "agent/lease.h"

#define FIRST_PYTHON_THAT_WARNS 0x030c0000UL
/* The thread needs microseconds, unless it is beginning a session or has no CPU. */
#define PAUSE_NS 50000
#define MOST_PAUSES 4000

extern const unsigned long Py_Version __attribute__((weak));
int Py_IsInitialized(void) __attribute__((weak));
int Py_AddPendingCall(int (*function)(void *), void *argument) __attribute__((weak));

static enum stage {
	ABSENT,
	RUNNING,
	ASKED,
	PARKED
} stage;
static void (*resume_thread)(void);

static bool change_stage(enum stage from, enum stage to)
{
	return __atomic_compare_exchange_n(&stage, &from, to, false, __ATOMIC_ACQ_REL,
					   __ATOMIC_ACQUIRE);
}

void parking_init(void (*resume)(void))
{
	resume_thread = resume;
	if (&Py_Version && Py_Version >= FIRST_PYTHON_THAT_WARNS && Py_IsInitialized &&
	    Py_AddPendingCall)
		stage = RUNNING;
}

static uint32_t number_after(const char *text, const char *key)
{
	const char *digit = strstr(text, key);
	uint32_t number = 0;

	for (digit = digit ? digit + strlen(key) : ""; *digit >= '0' && *digit <= '9'; digit++)
		number = 10 * number + (uint32_t)(*digit - '0');
	return number;
}

struct status {
	uint32_t threads, filters; /* 0 if they cannot be read */
};

/* Python makes the same three calls at each fork, so no seccomp filter objects to them. */
static struct status read_status(void)
{
	char text[4096];
	int fd = (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/status", O_RDONLY | O_CLOEXEC);
	long length = fd < 0 ? 0 : syscall(SYS_read, fd, text, sizeof(text) - 1);

	if (fd >= 0)
		syscall(SYS_close, fd);
	text[length > 0 ? length : 0] = '\0';
	return (struct status){number_after(text, "\nThreads:\t"),
			       number_after(text, "\nSeccomp_filters:\t")};
}

/* NULL until the thread has set it up. */
static struct agent_control *shared_control(void)
{
	const struct session *made = __atomic_load_n(&session, __ATOMIC_ACQUIRE);

	return made && made->memory ? &made->memory->control : NULL;
}

/* A filter that profbpf has not vetted might kill the trainer for starting a thread. */
static bool is_worth_parking(void)
{
	const struct agent_control *control = shared_control();
	struct status status = read_status();

	return status.threads == 2 && (!status.filters || !control || !control->vetted_filters ||
				       control->vetted_filters == status.filters + 1);
}

void parking_before_fork(void)
{
	int saved_errno = errno;
	uint32_t unused = 0;

	if (stage == RUNNING && Py_IsInitialized() && is_worth_parking() &&
	    change_stage(RUNNING, ASKED)) {
		for (int i = 0; i < MOST_PAUSES && read_status().threads == 2; i++) {
			if (shared_control())
				syscall(SYS_futex, &shared_control()->requested, FUTEX_WAKE, 1);
			lease_wait(&unused, 0, &(struct timespec){.tv_nsec = PAUSE_NS});
		}
		change_stage(ASKED, RUNNING);
	}
	errno = saved_errno;
}

static int resume(void *unused)
{
	(void)unused;
	if (change_stage(PARKED, RUNNING))
		resume_thread();
	return 0;
}

/* Python counts the threads after the fork, but before it runs any more bytecode. */
void parking_in_parent(void)
{
	if (stage == PARKED && Py_AddPendingCall(resume, NULL))
		resume(NULL);
}

void parking_in_child(void)
{
	stage = ABSENT;
}

bool parking_is_asked(void)
{
	return __atomic_load_n(&stage, __ATOMIC_ACQUIRE) == ASKED;
}

bool parking_accept(void)
{
	return change_stage(ASKED, PARKED);
}
