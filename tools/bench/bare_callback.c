/*
 * The least that any recorder in the trainer can cost: a RecordFunction callback, for the agent's
 * scopes, that reads the CPU's counter at both ends and keeps nothing. workload.py loads it,
 * together with the agent's own torch.c.
 */
#include "agent/clock.h"
#include "agent/torch.h"

#define EXPORTED __attribute__((visibility("default")))

EXPORTED void bare_callback(bool on);

static volatile uint64_t ticks;

static const void *begin(const struct record_function *event)
{
	(void)event;
	ticks = clock_ticks();
	return NULL;
}

START_CALLBACK(start, begin);

static void end(const struct record_function *event, const struct observer_context *context)
{
	(void)event;
	(void)context;
	ticks = clock_ticks();
}

void bare_callback(bool on)
{
	static uint64_t handle;

	torch_find();
	if (on)
		handle = torch.add_callback((struct record_callback){
			.start = start, .end = end, .probability = 1, .scopes = RECORDED_SCOPES});
	else
		torch.remove_callback(handle);
}
