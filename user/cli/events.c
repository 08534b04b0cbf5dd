#include "cli/events.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include "base/log.h"

void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

int events_open(struct events *events, bool may_suspend)
{
	/* A closed pipe or a file size limit then fails the write, and no more. */
	static const int HANDLED[] = {SIGINT, SIGTERM, SIGQUIT, SIGCHLD, SIGPIPE, SIGXFSZ};
	struct sigaction hangup;
	sigset_t mask;

	*events = EVENTS_CLOSED;
	sigemptyset(&mask);
	for (size_t i = 0; i < ARRAY_SIZE(HANDLED); i++)
		sigaddset(&mask, HANDLED[i]);
	if (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN) /* nohup */
		sigaddset(&mask, SIGHUP);
	if (!may_suspend) {
		sigaddset(&mask, SIGTSTP);
		sigaddset(&mask, SIGTTOU);
	}
	signal(SIGCHLD, SIG_DFL); /* if ignored, children would leave no status */
	sigprocmask(SIG_BLOCK, &mask, &events->original_mask);
	events->signals = signalfd(-1, &mask, SFD_NONBLOCK | SFD_CLOEXEC);
	events->wake = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (events->signals < 0 || events->wake < 0)
		return log_error(-errno, "cannot set up the event loop: %m");
	return 0;
}

void events_close(struct events *events)
{
	fd_close(&events->signals);
	fd_close(&events->wake);
}

void events_restore_signals(const struct events *events)
{
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	if (events->signals >= 0)
		sigprocmask(SIG_SETMASK, &events->original_mask, NULL);
}

void events_wait(struct events *events, int timeout_ms)
{
	struct pollfd sources[] = {{.fd = events->signals, .events = POLLIN},
				   {.fd = events->wake, .events = POLLIN},
				   {.fd = events->others, .events = POLLIN}};
	struct signalfd_siginfo info;
	eventfd_t count;

	if (poll(sources, ARRAY_SIZE(sources), timeout_ms) <= 0)
		return;
	eventfd_read(events->wake, &count);
	while (read(events->signals, &info, sizeof(info)) == sizeof(info)) {
		uint32_t number = info.ssi_signo;

		if (number == SIGTSTP)
			log_warning("suspending would leave the trainer slowed by the probes; "
				    "Ctrl-C ends");
		if (number == SIGINT || number == SIGTERM || number == SIGHUP ||
		    number == SIGQUIT) {
			events->interrupts++;
			events->interrupted_by_key = info.ssi_code == SI_KERNEL;
		}
	}
}
