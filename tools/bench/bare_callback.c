/*
 * The least that any recorder in the trainer can cost: a RecordFunction callback, for the agent's
 * scopes, that stores the address of the name, and the CPU's counter at both ends. It serves one
 * thread, and nothing reads its ring. workload.py loads it, together with the agent's own torch.c.
 */
#include "agent/clock.h"
#include "agent/torch.h"

#define EXPORTED __attribute__((visibility("default")))

#define RING_WORDS 4096

EXPORTED void bare_callback(bool on);

static volatile uint64_t ring[RING_WORDS];
static unsigned int stored;

static void store(uint64_t word)
{
	ring[stored++ % RING_WORDS] = word;
}

static const void *begin(const struct record_function *event)
{
	store((uintptr_t)torch.name(event));
	store(clock_ticks());
	return NULL;
}

START_CALLBACK(start, begin);

static void end(const struct record_function *event, const struct observer_context *context)
{
	(void)event;
	(void)context;
	store(clock_ticks());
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
