#include "capture/function_watch.h"

#include <errno.h>

#include "base/clock.h"
#include "base/log.h"

/* Of each poll. It is found only while it runs, which may be for a small part of each step. */
#define SEARCH_NS (3 * NS_PER_MS)

/* Reads that lie further apart are of two calls, even if the thread was preempted. */
#define ONE_CALL_NS (20 * NS_PER_MS)

#define NOTABLE_SLOWDOWN 2

void function_watch_deinit(struct function_watch *watch)
{
	sampler_close(&watch->watchpoints);
}

char *function_watch_warning(const struct function_watch *watch)
{
	if (watch->slowdown < NOTABLE_SLOWDOWN)
		return NULL;
	return xasprintf("--step function: needs a watchpoint, under which this CPU takes up to %u "
			 "times as long to copy, clear and read in memory, from attaching to "
			 "leaving; --step label:NAME and --duration need none",
			 watch->slowdown);
}

static int start(struct function_watch *watch, const struct python *python, int program,
		 const struct python_code *code)
{
	pid_t pid = python->process->pid;
	int error = sampler_watch(&watch->watchpoints, python->process, program,
				  python_first_instruction(python, watch->found.code));

	if (error)
		return log_error(
			error,
			"pid %d: --step function: needs one of x86-64's watchpoints, and got "
			"none (%s); use --step label:NAME or --duration",
			pid, strerror(-error));
	sampler_run(&watch->watchpoints, true);
	log_info("pid %d: watching %s at %s:%d", pid, code->name, code->file, code->first_line);
	if (watch->was_found)
		return 0;
	watch->was_found = true;
	watch->slowdown = sampler_watch_slowdown();

	cleanup_free char *warning = function_watch_warning(watch);

	if (warning)
		log_info("pid %d: %s", pid, warning);
	return 0;
}

int function_watch_poll(struct function_watch *watch, const struct python *python, int program,
			uint64_t timeout_ns)
{
	struct python_frame *found = &watch->found;
	uint64_t until_ns = clock_now_ns() + SEARCH_NS;
	cleanup(python_code_free) struct python_code code = {0};

	if (found->check && found->check == python_code_check(python, found->code))
		return 0;
	if (!watch->sought_since_ns) {
		watch->sought_since_ns = until_ns;
		log_info("pid %d: looking for a thread that runs %s", python->process->pid,
			 watch->name);
	}
	if (!watch->was_found && until_ns - watch->sought_since_ns > timeout_ns)
		return log_error(-ENOENT,
				 "pid %d: no thread ran a function %s within --step-timeout; "
				 "'profbpf dump' shows the names",
				 python->process->pid, watch->name);
	sampler_close(&watch->watchpoints);
	do
		*found = python_find_running(python, watch->name);
	while (!found->check && clock_now_ns() < until_ns);
	if (found->check && python_read_code(python, found, &code))
		found->check = 0;
	return found->check ? start(watch, python, program, &code) : 0;
}

bool function_watch_is_call(struct function_watch *watch, const struct rec_marker *hit)
{
	bool is_call = hit->header.time_ns - watch->latest_ns > ONE_CALL_NS ||
		       hit->header.tid != watch->latest_tid || watch->reader_count == MAX_READERS;

	for (size_t i = 0; i < watch->reader_count; i++)
		is_call |= watch->readers[i] == hit->caller;
	if (is_call)
		watch->reader_count = 0;
	watch->readers[watch->reader_count++] = hit->caller;
	watch->latest_ns = hit->header.time_ns;
	watch->latest_tid = hit->header.tid;
	return is_call;
}
