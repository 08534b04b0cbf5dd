/* Turns the ring's records into the spool's records and the step finder's events. */
#pragma once

#include "capture/collectives.h"
#include "capture/label_exit.h"
#include "capture/open_spans.h"
#include "capture/stack_reader.h"
#include "target/classes.h"
#include "target/sites.h"

struct operator_site {
	uint32_t address; /* its low half */
	uint32_t stack_used;
	uint32_t name;
	uint32_t role;
};

struct recorder {
	/* Hits from before every probe of their kind was in place cannot be paired. */
	uint64_t markers_since_ns, operators_since_ns;

	struct spool spool;
	struct open_spans spans;
	struct collectives collectives;
	struct label_exit label_exit;
	struct stack_reader *stacks;
	struct classes classes;
	bool sequences_wrong; /* nodes do not keep their sequence number where we read it */
	VEC(struct operator_site) sites; /* by address */
	const struct names *site_names;
	struct names *agent_names; /* set while an agent records: probes then see only workers */
	uint64_t operator_hits;	   /* since the owner last reset it */
	uint64_t latest_ns, latest_hit_ns; /* of any record, and of an operator's probe */
	uint32_t lost, lost_markers;
};

/* `recorder` must be zeroed. Reports a failure. */
int recorder_init(struct recorder *recorder, struct steps *steps, struct stack_reader *stacks,
		  const struct process *process);

/* The same with no spool, so `operators_since_ns` must stay as it is. */
void recorder_init_markers(struct recorder *recorder, struct steps *steps,
			   struct stack_reader *stacks, const struct process *process);
void recorder_deinit(struct recorder *recorder);

void recorder_set_operators(struct recorder *recorder, const struct sites *sites,
			    const struct library *library);

/* A record_handler. */
void recorder_handle(void *context, const struct rec_header *record);

/* For losses that no later record has told of. Call it with the ring drained. */
void recorder_note_losses(struct recorder *recorder, uint32_t lost, uint32_t lost_markers,
			  uint64_t now_ns);

void recorder_add_trainers_stack(struct recorder *recorder, const struct rec_stack *stack);
void recorder_add_block(struct recorder *recorder, const struct rec_memory *block);
void recorder_note_resident(struct recorder *recorder, uint64_t bytes, uint64_t now_ns);

/* For operators that were lost elsewhere than in the ring. */
void recorder_note_gap(struct recorder *recorder, uint32_t lost, uint64_t since_ns,
		       uint64_t now_ns);
