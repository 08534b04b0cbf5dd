/*
 * Preloaded into profbpf, it stands in for a machine too busy to run profbpf's children. They wait
 * while the test locks the file that is named by $HOLD_AT_FORK, before they have done anything, or
 * by $HOLD_AT_WORK, once they have closed what they inherited.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static void wait_for(const char *variable)
{
	const char *path = getenv(variable);
	int gate = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;

	if (gate < 0)
		return;
	flock(gate, LOCK_SH);
	close(gate);
}

pid_t __fork(void); /* NOLINT(*-reserved-identifier,cert-dcl*): glibc's other name for it */

pid_t fork(void)
{
	pid_t pid = __fork();

	if (pid == 0)
		wait_for("HOLD_AT_FORK");
	return pid;
}

int setpriority(__priority_which_t which, id_t who, int prio)
{
	wait_for("HOLD_AT_WORK");
	return (int)syscall(SYS_setpriority, which, who, prio);
}
