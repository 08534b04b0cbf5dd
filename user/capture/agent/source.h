/*
 * The agent as a source of operators: gets one ready, and switches it on and off as the operator
 * probes would be. Where there can be none, it says why and leaves the operators to those.
 */
#pragma once

#include "capture/agent/loading.h"
#include "capture/agent/stream.h"
#include "capture/probes.h"

#define AGENT_REFUSED "operators come from probes, and not from the agent: "

enum agent_stage {
	STAGE_UNUSED, /* not asked for, or given up */
	STAGE_LOADING,
	STAGE_GREETING,
	STAGE_IDLE,
	STAGE_STARTING,
	STAGE_RECORDING,
	STAGE_STOPPING,
};

/* A zeroed one is unused. */
struct agent_source {
	enum agent_stage stage;
	struct probes *probes;
	struct agent_loading loading;
	struct agent_link link;
	struct agent_stream stream;
	char *refusal; /* why the probes stand in, or NULL */

	int claims[2];	  /* on memory, by payer; open from the loading on */
	uint32_t session; /* 0 while there is none to read */
	bool reads_stacks;
	uint64_t since_ns; /* of the stage */
	struct probe_state state;
};

void agent_source_init(struct agent_source *source, struct probes *probes,
		       struct recorder *recorder, uint64_t timeout_ns);
void agent_source_deinit(struct agent_source *source);

/* Returns true once it is known which source records. */
bool agent_source_prepare(struct agent_source *source);

static inline bool agent_source_is_used(const struct agent_source *source)
{
	return source->stage >= STAGE_IDLE;
}

/* Brings `state` up to date. Reports a failure, which is final. */
int agent_source_poll(struct agent_source *source, const struct content *content, bool wanted);

/*
 * Whether the agent has ended the session because we were silent. What had not been read by
 * `stream.read_until_ns` is then gone.
 */
static inline bool agent_source_has_lapsed(const struct agent_source *source)
{
	return source->session && agent_link_has_lapsed(&source->link, source->session);
}

/* Whether it has just started, and every stack still costs the trainer a probe hit. */
bool agent_source_awaits_stacks(const struct agent_source *source);

/* Ends the session, or the loading, at once. */
void agent_source_stop(struct agent_source *source);

/* Fills in what depends on the source. */
void agent_source_describe(const struct agent_source *source, struct recording *recording);
