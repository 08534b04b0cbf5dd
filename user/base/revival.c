#include "base/revival.h"

#include <signal.h>
#include <unistd.h>

#include "base/clock.h"

void revival_set(uint64_t longest_stop_ns)
{
	static timer_t timer;
	static pid_t owner; /* a child inherits no timer */
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
	struct timespec period = {(time_t)(longest_stop_ns / NS_PER_S),
				  (long)(longest_stop_ns % NS_PER_S)};

	if (owner != getpid() && timer_create(CLOCK_MONOTONIC, &event, &timer))
		return;
	owner = getpid();
	timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL);
}
