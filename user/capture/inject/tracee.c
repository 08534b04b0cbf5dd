#include "capture/inject/tracee.h"

#include <errno.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/revival.h"

/* Enough for a thread in a throttled cgroup to get its turn. */
#define PATIENCE_NS (2 * NS_PER_S)

/* If we are stopped, so is the thread that we hold. */
#define LONGEST_STOP_NS (50 * NS_PER_MS)

#define SYSTEM_CALL_STOP (SIGTRAP | 0x80)
#define INTERRUPT_STOP (SIGTRAP | PTRACE_EVENT_STOP << 8)

/*
 * Returns the stop's code. It stays uncollected, because collecting it makes the kernel forget the
 * signal, which would then be lost if we died.
 */
static int wait_for_stop(struct tracee *tracee, uint64_t deadline_ns)
{
	sigset_t child;

	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	for (uint64_t now_ns; (now_ns = clock_now_ns()) < deadline_ns;) {
		const uint64_t left_ns = deadline_ns - now_ns;
		siginfo_t info = {0};

		if (waitid(P_PID, (id_t)tracee->tid, &info,
			   WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL))
			return -ESRCH;
		if (info.si_pid && info.si_code != CLD_TRAPPED)
			return -ESRCH;
		if (info.si_pid) {
			tracee->signal = info.si_status < NSIG ? info.si_status : 0;
			return info.si_status;
		}
		sigtimedwait(&child, NULL,
			     &(struct timespec){(time_t)(left_ns / NS_PER_S),
						(long)(left_ns % NS_PER_S)});
	}
	return -ETIMEDOUT;
}

int tracee_stop(struct tracee *tracee, pid_t tid)
{
	*tracee = (struct tracee){0};
	revival_set(LONGEST_STOP_NS);
	if (ptrace(PTRACE_SEIZE, tid, NULL, (long)PTRACE_O_TRACESYSGOOD))
		return -errno;
	tracee->tid = tid;
	if (ptrace(PTRACE_INTERRUPT, tid, NULL, NULL))
		return -errno;

	int stop = wait_for_stop(tracee, clock_now_ns() + PATIENCE_NS);

	return stop < 0 ? stop : stop == INTERRUPT_STOP ? 0 : -EAGAIN;
}

void tracee_release(struct tracee *tracee)
{
	/* One that has ended stays a zombie until its tracer has seen that. */
	if (tracee->tid && ptrace(PTRACE_DETACH, tracee->tid, NULL, (long)tracee->signal))
		waitid(P_PID, (id_t)tracee->tid, &(siginfo_t){0}, WEXITED | WNOHANG | __WALL);
	tracee->tid = 0;
}

static int resume(struct tracee *tracee, uint64_t deadline_ns)
{
	if (ptrace(PTRACE_SYSCALL, tracee->tid, NULL, (long)tracee->signal))
		return -errno;

	int stop = wait_for_stop(tracee, deadline_ns);

	return stop >> 8 == PTRACE_EVENT_STOP && stop != INTERRUPT_STOP ? -EINTR : stop;
}

int tracee_run_through(struct tracee *tracee, uint64_t number, uint64_t lowest_stack,
		       uint64_t highest_stack, int64_t *result)
{
	uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;
	bool entered = false;
	int stop;

	while ((stop = resume(tracee, deadline_ns)) >= 0) {
		struct __ptrace_syscall_info info = {0};

		if (stop != SYSTEM_CALL_STOP)
			continue;
		if (ptrace(PTRACE_GET_SYSCALL_INFO, tracee->tid, sizeof(info), &info) < 0)
			return -errno;
		if (entered && info.op == PTRACE_SYSCALL_INFO_EXIT) {
			*result = info.exit.rval;
			return 0;
		}
		entered = info.op == PTRACE_SYSCALL_INFO_ENTRY && info.entry.nr == number &&
			  info.stack_pointer >= lowest_stack && info.stack_pointer <= highest_stack;
	}
	return stop;
}

int tracee_drop_fault(struct tracee *tracee)
{
	int stop = resume(tracee, clock_now_ns() + PATIENCE_NS);

	if (stop == SIGSEGV)
		tracee->signal = 0;
	return stop < 0 ? stop : 0;
}

int tracee_read(const struct tracee *tracee, uint64_t address, void *data, size_t size)
{
	struct iovec ours = {data, size}, theirs = {(void *)address, size};

	return process_vm_readv(tracee->tid, &ours, 1, &theirs, 1, 0) == (ssize_t)size ? 0
										       : -EFAULT;
}

int tracee_write(const struct tracee *tracee, uint64_t address, const void *data, size_t size)
{
	struct iovec ours = {(void *)data, size}, theirs = {(void *)address, size};

	return process_vm_writev(tracee->tid, &ours, 1, &theirs, 1, 0) == (ssize_t)size ? 0
											: -EFAULT;
}
