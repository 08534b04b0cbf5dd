/*
 * stdout and stderr. A pager, Ctrl-S or a stalled connection blocks writes to them, and a blocked
 * event loop would leave its probes in the trainer. So while probes may be in place, a thread does
 * the writing, in order.
 */
#pragma once

#include <stdbool.h>

int console_start(void);

/* Waits for what is left to be written; if `impatient`, only briefly. */
void console_stop(bool impatient);

/* Outside those two, and in a child process, it writes at once. */
void console_write(int fd, const char *text);

/* Whether so much is waiting that no more results should be produced. */
bool console_is_behind(void);

/* Of the first write to stdout that failed: 0 or a negative errno. */
int console_output_error(void);

/* The same, reported. A closed pipe, as after `| head`, is no failure. */
int console_report_output(void);
