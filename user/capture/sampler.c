#include "capture/sampler.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "stack_records.h"

static int add_event(struct sampler *sampler, uint32_t tid, int program, bool switches)
{
	struct perf_event_attr attributes = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attributes),
		.config = switches ? PERF_COUNT_SW_CONTEXT_SWITCHES : PERF_COUNT_SW_TASK_CLOCK,
		.sample_period = switches ? 1 : SAMPLE_PERIOD_NS,
		.disabled = true,
		.inherit = true,
		.inherit_thread = true, /* but not forked children */
	};
	cleanup_fd int event =
		(int)syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);

	if (event < 0 || ioctl(event, PERF_EVENT_IOC_SET_BPF, program))
		return errno == ESRCH ? 0 : -errno;
	vec_push(&sampler->events, fd_take(&event));
	return 0;
}

int sampler_open(struct sampler *sampler, const struct process *process, int program)
{
	thread_names threads = {0};
	int error = 0;

	process_list_threads(process, &threads);
	for (size_t i = 0; i < 2 * threads.count && !error; i++)
		error = add_event(sampler, threads.items[i / 2].tid, program, i % 2);
	vec_free(&threads);
	if (error)
		sampler_close(sampler);
	return error;
}

void sampler_close(struct sampler *sampler)
{
	vec_for_each (event, &sampler->events)
		fd_close(event);
	vec_free(&sampler->events);
}

void sampler_run(struct sampler *sampler, bool running)
{
	if (running == sampler->running)
		return;
	sampler->running = running;
	vec_for_each (event, &sampler->events)
		ioctl(*event, running ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}
