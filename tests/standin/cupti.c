/* CUPTI's interface. It ends the process at whatever NVIDIA forbids, or others have seen crash. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cupti_records.h"

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

enum {
	PLAIN_KERNEL = 3,
	DRIVER = 4,
	RUNTIME = 5,
	DEVICE = 8,
	CONTEXT = 9
};

typedef void api_callback(void *user, uint32_t domain, uint32_t id, const uint32_t *site);

volatile struct knobs standin_knobs = {.version = 130001, .clock_offset_ns = 1790000000000000000};

static api_callback *volatile subscriber;
static volatile uint64_t kinds;
static volatile bool domains[3], has_callbacks, has_flushed;
static volatile uint32_t thread_id_type;
static __thread bool in_exit_callback;

void require(bool holds, const char *rule)
{
	if (holds)
		return;
	fprintf(stderr, "the stand-in CUPTI was misused: %s\n", rule);
	abort();
}

static void call_back(const struct call *call, uint32_t site)
{
	api_callback *callback = subscriber;

	in_exit_callback = site;
	if (callback && domains[call->domain])
		callback(NULL, call->domain, call->id, &site);
	in_exit_callback = false;
}

static void call_ends(const struct call *call)
{
	call_back(call, 0);
	if (kinds >> (call->domain == RUNTIME_DOMAIN ? RUNTIME : DRIVER) & 1)
		records_add_call(call, thread_id_type ? (uint32_t)syscall(SYS_gettid)
						      : (uint32_t)pthread_self());
	call_back(call, 1);
}

static void work_is_queued(const struct work *work)
{
	if (kinds >> work->kind & 1)
		records_add_work(work);
}

int cuptiGetVersion(uint32_t *version)
{
	*version = (uint32_t)standin_knobs.version;
	return 0;
}

int cuptiGetTimestamp(uint64_t *time)
{
	*time = cupti_time(now_ns());
	return 0;
}

int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char **name)
{
	static const char *const NAMES[3][653] = {
		[DRIVER_DOMAIN] = {[126] = "cuStreamSynchronize",
				   [216] = "cuMemsetD8Async",
				   [277] = "cuMemcpyHtoDAsync_v2",
				   [307] = "cuLaunchKernel",
				   [514] = "cuGraphLaunch",
				   [652] = "cuLaunchKernelEx"},
		[RUNTIME_DOMAIN] = {[17] = "cudaGetDevice_v3020",
				    [41] = "cudaMemcpyAsync_v3020",
				    [51] = "cudaMemsetAsync_v3020",
				    [131] = "cudaStreamSynchronize_v3020",
				    [211] = "cudaLaunchKernel_v7000",
				    [311] = "cudaGraphLaunch_v10000"},
	};

	*name = NAMES[domain][id];
	return 0;
}

int cuptiSubscribe(void **handle, api_callback *callback)
{
	static const struct tracer TRACER = {call_ends, work_is_queued};

	require(standin_is_initialised, "the trainer initialises CUDA, and nobody else");
	if (standin_knobs.subscribe_result || subscriber)
		return subscriber ? 39 : (int)standin_knobs.subscribe_result;
	require(!standin_knobs.traces_for_another, "another client's tracing is left alone");
	require(!standin_has_graphs || standin_knobs.version >= 24 || standin_knobs.is_attached ||
			!standin_knobs.finalizations,
		"with graphs, no start after a finalize before 12.6");
	standin_keep_busy((uint64_t)standin_knobs.backlog_ns);
	subscriber = callback;
	*handle = (void *)&TRACER;
	standin_knobs.is_attached = true;
	standin_knobs.subscriptions++;
	__atomic_store_n(&standin_tracer, &TRACER, __ATOMIC_RELEASE);
	return 0;
}

int cuptiUnsubscribe(void)
{
	require(subscriber, "only the subscriber unsubscribes");
	require(!kinds && !thread_id_type,
		"kinds and thread ids are put back before unsubscribing");
	subscriber = NULL;
	domains[DRIVER_DOMAIN] = domains[RUNTIME_DOMAIN] = false;
	return 0;
}

int cuptiEnableDomain(uint32_t on, const void *handle, uint32_t domain)
{
	require(subscriber && handle, "subscribing comes first");
	require(!on || has_flushed || !kinds, "a forced flush comes before the shutdown");
	domains[domain] = on;
	return 0;
}

int cuptiFinalize(void)
{
	require(in_exit_callback, "finalize only as a CUDA call returns");
	require(!subscriber, "unsubscribe before finalizing");
	__atomic_store_n(&standin_tracer, NULL, __ATOMIC_RELEASE);
	records_end();
	has_callbacks = false;
	standin_knobs.is_attached = false;
	standin_knobs.finalizations++;
	return 0;
}

int cuptiGetThreadIdType(uint32_t *type)
{
	require(subscriber, "subscribing comes first");
	*type = thread_id_type;
	return 0;
}

int cuptiSetThreadIdType(uint32_t type)
{
	require(subscriber && !kinds, "the thread id type changes only while nothing is recorded");
	thread_id_type = type;
	return 0;
}

int cuptiActivityRegisterCallbacks(buffer_request *request, buffer_return *complete)
{
	require(subscriber && thread_id_type, "callbacks come after the thread id type");
	records_begin(request, complete);
	has_callbacks = true;
	return 0;
}

int cuptiActivityRegisterTimestampCallback(void)
{
	require(false, "a timestamp callback cannot be taken back");
	return 0;
}

int cuptiActivityEnable(uint32_t kind)
{
	require(subscriber && has_callbacks, "kinds come after the callbacks");
	require(kind != PLAIN_KERNEL, "plain kernel records serialise the GPU");
	if (standin_knobs.enable_result)
		return (int)standin_knobs.enable_result;
	kinds |= 1ULL << kind;
	has_flushed = false;
	return 0;
}

int cuptiActivityEnableAndDump(uint32_t kind)
{
	int result = cuptiActivityEnable(kind);

	if (kind == DEVICE)
		records_add_device();
	if (kind == CONTEXT)
		records_add_context();
	return result;
}

int cuptiActivityDisable(uint32_t kind)
{
	require(in_exit_callback, "kinds are disabled as a CUDA call returns");
	kinds &= ~(1ULL << kind);
	return 0;
}

int cuptiActivityGetEnabledKinds(const void *handle, uint32_t *list, const uint32_t *size,
				 uint32_t *count)
{
	require(!handle && *size, "the list has room");
	if (standin_knobs.version < 130200) /* it does not exist yet */
		return 999;
	list[0] = KERNEL;
	*count = standin_knobs.traces_for_another || kinds;
	return 0;
}

int cuptiActivityFlushAll(uint32_t forced)
{
	require(has_callbacks && !standin_knobs.enable_result, "no flush unless it became active");
	records_flush(forced);
	has_flushed |= forced;
	return 0;
}

int cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, uint8_t **record)
{
	uint8_t *next = *record ? *record + record_size(*record) : buffer;

	if (next >= buffer + used)
		return 12;
	*record = next;
	return 0;
}

int cuptiActivityGetNumDroppedRecords(const void *context, uint32_t stream, size_t *count)
{
	require(!context && !stream, "drops are counted for the process");
	*count = records_take_dropped();
	return 0;
}
