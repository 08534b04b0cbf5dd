/* What the main loop sleeps on: signals, children that exit, and threads that finish. */
#pragma once

#include <signal.h>
#include <stdbool.h>

struct events {
	int signals;
	int wake;   /* an eventfd */
	int others; /* the owner may set it: one more descriptor to wait for */
	sigset_t original_mask;
	unsigned interrupts;	 /* SIGINT, SIGTERM, SIGHUP or SIGQUIT so far */
	bool interrupted_by_key; /* so a launched command has had the signal too */
};

#define EVENTS_CLOSED ((struct events){.signals = -1, .wake = -1, .others = -1})

/* Each target needs some twenty descriptors. */
void raise_descriptor_limit(void);

/*
 * Call it before any thread starts. `may_suspend`: Ctrl-Z would stop the trainer along with us;
 * otherwise it is refused, since a stopped profbpf leaves its probes in a running trainer.
 */
int events_open(struct events *events, bool may_suspend);
void events_close(struct events *events);

/* Once nothing is left to clean up: lets an interrupt end the process again. */
void events_restore_signals(const struct events *events);

/* -1 for no limit. */
void events_wait(struct events *events, int timeout_ms);
