#include "capture/sampler.h"

#include <errno.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "stack_records.h"

#define MEMSET_TRIES 32

/* On arm64 one fires before the access, and some kernels would then repeat it for ever. */
#if defined(__x86_64__)
#define HAS_SAFE_WATCHPOINTS true
#else
#define HAS_SAFE_WATCHPOINTS false
#endif

static int open_event(uint32_t tid, struct perf_event_attr attributes)
{
	attributes.size = sizeof(attributes);
	attributes.disabled = true;
	return (int)syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

static void *warm_up(void *unused)
{
	int event = open_event(0, (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE,
							   .config = PERF_COUNT_SW_DUMMY});

	fd_close(&event);
	return unused;
}

struct sampler_warmup sampler_begin_warmup(void)
{
	struct sampler_warmup warmup = {0};

	warmup.has_begun = !pthread_create(&warmup.thread, NULL, warm_up, NULL);
	return warmup;
}

void sampler_end_warmup(struct sampler_warmup *warmup)
{
	if (warmup->has_begun)
		pthread_join(warmup->thread, NULL);
}

static int add_event(struct sampler *sampler, uint32_t tid, int program,
		     struct perf_event_attr attributes)
{
	cleanup_fd int event = open_event(tid, attributes);

	if (event < 0 || ioctl(event, PERF_EVENT_IOC_SET_BPF, program))
		return errno == ESRCH ? 0 : -errno;
	vec_push(&sampler->events, fd_take(&event));
	return 0;
}

static int add_events(struct sampler *sampler, const struct process *process, int program,
		      const struct perf_event_attr *kinds, size_t count)
{
	thread_names threads = {0};
	int error = 0;

	process_list_threads(process, &threads);
	for (size_t i = 0; i < count * threads.count && !error; i++) {
		struct perf_event_attr kind = kinds[i % count];

		kind.inherit = kind.inherit_thread = true; /* but not forked children */
		error = add_event(sampler, threads.items[i / count].tid, program, kind);
	}
	vec_free(&threads);
	if (error)
		sampler_close(sampler);
	return error;
}

int sampler_open(struct sampler *sampler, const struct process *process, int program,
		 bool with_stacks)
{
	static const struct perf_event_attr KINDS[] = {
		{.type = PERF_TYPE_SOFTWARE,
		 .config = PERF_COUNT_SW_TASK_CLOCK,
		 .sample_period = SPOT_PERIOD_NS},
		{.type = PERF_TYPE_SOFTWARE,
		 .config = PERF_COUNT_SW_TASK_CLOCK,
		 .sample_period = SAMPLE_PERIOD_NS},
		{.type = PERF_TYPE_SOFTWARE,
		 .config = PERF_COUNT_SW_CONTEXT_SWITCHES,
		 .sample_period = SWITCH_PERIOD},
	};

	return add_events(sampler, process, program, KINDS, with_stacks ? ARRAY_SIZE(KINDS) : 1);
}

int sampler_open_thread(struct sampler *sampler, uint32_t tid, int program, uint64_t period_ns)
{
	return add_event(sampler, tid, program,
			 (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE,
						  .config = PERF_COUNT_SW_TASK_CLOCK,
						  .sample_period = period_ns});
}

static struct perf_event_attr watchpoint_at(uint64_t address)
{
	return (struct perf_event_attr){
		.type = PERF_TYPE_BREAKPOINT,
		.bp_type = HW_BREAKPOINT_RW,
		.bp_addr = address,
		.bp_len = HW_BREAKPOINT_LEN_1,
		.sample_period = 1,
		.exclude_kernel = true,
	};
}

int sampler_watch(struct sampler *sampler, const struct process *process, int program,
		  uint64_t address)
{
	const struct perf_event_attr watchpoint = watchpoint_at(address);

	return HAS_SAFE_WATCHPOINTS ? add_events(sampler, process, program, &watchpoint, 1)
				    : -ENOTSUP;
}

static uint64_t quickest_memset_ns(void)
{
	static char block[64 << 10];
	uint64_t quickest_ns = NEVER;

	for (int i = 0; i < MEMSET_TRIES; i++) {
		uint64_t began_ns = clock_now_ns();

		explicit_bzero(block, sizeof(block));
		quickest_ns = min_u64(quickest_ns, clock_now_ns() - began_ns);
	}
	return max_u64(quickest_ns, 1);
}

unsigned sampler_watch_slowdown(void)
{
	static char never_used;
	cleanup_fd int event = open_event(0, watchpoint_at((uintptr_t)&never_used));
	uint64_t usual_ns = quickest_memset_ns();

	if (event < 0 || ioctl(event, PERF_EVENT_IOC_ENABLE, 0))
		return 0;
	return (unsigned)(quickest_memset_ns() / usual_ns);
}

void sampler_close(struct sampler *sampler)
{
	vec_for_each (event, &sampler->events)
		fd_close(event);
	vec_free(&sampler->events);
	sampler->running = false;
}

void sampler_run(struct sampler *sampler, bool running)
{
	if (running == sampler->running)
		return;
	sampler->running = running;
	vec_for_each (event, &sampler->events)
		ioctl(*event, running ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}
