/*
 * What capture/ hands on: one window's stretch of the spool, and what is known about the window.
 * The records are the same whichever source they come from.
 */
#pragma once

#include "base/messages.h"
#include "base/names.h"
#include "capture/content.h"
#include "capture/gpu/recording.h"
#include "capture/phase.h"
#include "capture/stack_table.h"
#include "records.h"
#include "target/process.h"

/* How the labels that torch itself opens begin. */
#define BATCH_LABEL "enumerate(DataLoader)#"
#define UPDATE_LABEL "Optimizer.step#"

enum spool_kind {
	SPOOL_ENTER,  /* struct spool_frame, then the words of input_records.h if they were recorded
		       */
	SPOOL_EXIT,   /* struct spool_frame */
	SPOOL_UNWIND, /* struct spool_frame: an exception ended the frames at or below `sp` */
	SPOOL_FLOATS, /* struct spool_floats: more inputs of the frame just entered */
	SPOOL_NODE,   /* struct spool_node: the frame just entered evaluates this node */
	SPOOL_LINK,   /* struct spool_node: the innermost operator has made this node */
	SPOOL_MEMORY, /* struct spool_memory */
	SPOOL_STACK,  /* struct spool_stack */
	SPOOL_SPAN,   /* struct spool_span */
	SPOOL_GAP,    /* struct spool_gap */
	SPOOL_FAILED_READ,   /* a bare header */
	SPOOL_DEVICE_MEMORY, /* struct rec_device_memory */
	SPOOL_CUDA,	     /* struct rec_cuda */
	SPOOL_STATE,	     /* struct spool_state */
	SPOOL_RESIDENT,	     /* struct spool_resident */
	SPOOL_GPU,	     /* struct spool_gpu; these and their gaps have a spool of their own */
};

struct spool_frame {
	struct rec_header header;
	uint64_t sp;
	uint32_t name;	       /* an index into the recording's operators */
	uint32_t is_node_body; /* of an entry: the node itself, without its hooks; no operator */
};

struct spool_floats {
	struct rec_header header;
	uint64_t saved; /* a bit for each register */
	uint64_t registers[FLOAT_REGISTERS];
};

#define NO_SEQUENCE UINT64_MAX

struct spool_node {
	struct rec_header header;
	uint64_t address, sequence;
	uint64_t class_name; /* an index into the recording's classes */
};

struct spool_memory {
	struct rec_header header;
	uint64_t address;
	uint64_t size; /* 0: the block is freed */
};

struct spool_stack {
	struct rec_header header;
	uint32_t call;	/* the innermost, in the recording's stack table */
	uint32_t cause; /* enum stack_cause */
};

struct spool_state {
	struct rec_header header;
	uint32_t waker;
	uint8_t change, flags; /* as in struct state_details */
	uint16_t wait;	       /* enum wait_kind */
};

/* The trainer's anonymous memory. */
struct spool_resident {
	struct rec_header header;
	uint64_t bytes;
};

enum spool_span_flag {
	SPOOL_SPAN_BACKWARD = 1 << 0,
	SPOOL_SPAN_UNFINISHED = 1 << 1, /* its real end was not seen */
	SPOOL_SPAN_THREW = 1 << 2,
	SPOOL_SPAN_OPERATOR = 1 << 3, /* one that need not nest */
};

/*
 * A label or a backward pass that ended at the header's time. Its name follows, padded to 8, and
 * then the words of any inputs.
 */
struct spool_span {
	struct rec_header header;
	uint64_t begin_ns;    /* 0: before we attached */
	uint32_t only_window; /* if not 0, it was merely open when that window closed */
	uint16_t name_length;
	uint16_t flags;
};

static inline size_t spool_span_head_size(const struct spool_span *span)
{
	return (sizeof(*span) + span->name_length + 7) & ~7UL;
}

/* Records were lost between `since_ns` and the header's time. */
struct spool_gap {
	struct rec_header header;
	uint64_t since_ns;
	uint32_t lost;
	uint32_t lost_markers;
	uint64_t operators_earlier_ns; /* than `since_ns`, if they come from the agent */
};

/* A point in time, and how far the spool had got by then. */
struct moment {
	uint64_t time_ns;
	uint64_t spool_offset;
};

struct step {
	uint64_t number;
	uint64_t begin_ns, end_ns;
	bool whole;    /* false for the last of a partial window */
	bool is_aside; /* the schedule does not count it, and its number is its phase's */
	enum phase phase;
	uint64_t phase_number;
	uint32_t tid;
};

/* Whether it goes into the statistics. */
static inline bool step_is_measured(const struct step *step)
{
	return step->whole && !step->is_aside;
}

static inline uint64_t step_duration_ns(const struct step *step)
{
	return step->end_ns - step->begin_ns;
}

/* A thread of a DataLoader's worker, from when its operators were probed, and until when it lived.
 */
struct worker_thread {
	uint32_t tid;
	pid_t pid;
	uint64_t since_ns, until_ns;
};

/* A collective by its number in its process group, which is the same on every rank. */
struct collective_end {
	uint64_t number, time_ns;
};

typedef VEC(struct collective_end) collective_ends;

#define MAX_COLLECTIVE_ENDS 64

struct recording {
	uint32_t window; /* from 1; never reused within a spool */
	uint64_t cycle;	 /* from 0 */
	struct moment begin, end;
	uint64_t spool_end; /* may lie past `end`: spans are written when they close */
	VEC(struct step) steps;
	size_t counted_steps;
	const char *partial; /* why it was cut short, or NULL */

	/* The median of steps that ran without operator probes, and how many it is of. */
	uint64_t unrecorded_step_ns;
	size_t unrecorded_steps;
	uint64_t unrecorded_spread_ns; /* between their quartiles */
	bool states_no_overhead;       /* of a saved trace */
	collective_ends numbered_collectives;

	int spool;
	struct content content;
	bool is_from_file, is_foreign; /* a saved trace; and not one of ours */
	bool from_agent;	       /* the operators */
	bool is_narrowed;	       /* not every operator was probed */
	bool has_unseen_gpu; /* operators may have launched work that the recording does not show */
	bool has_sequences, has_states;
	const struct names *operators;
	const struct names *classes; /* of autograd nodes; mangled if they are C++ */
	const struct stack_table *stacks;
	struct gpu_recording gpu;
	int64_t wall_offset_ns; /* add to get the time since the epoch */
	pid_t pid;
	char process_name[16];
	char host_name[65]; /* a saved trace may have none */
	thread_names threads;
	VEC(struct worker_thread) workers;
	uint32_t loop_tid;     /* the thread that the first step belongs to */
	bool loop_moves;       /* some belong to others */
	long rank, world_size; /* -1 if unknown */
	char *step_rule;
	messages not_measured, warnings;
};

void recording_free(struct recording **recording);

/* Once it has its steps. `otherwise` is the loop's thread for those that name none. */
void recording_settle_threads(struct recording *recording, uint32_t otherwise);

/* The first step that ends after that time, or NULL. */
const struct step *recording_next_step(const struct recording *recording, uint64_t time_ns);

/* The thread that runs the loop at that time. Beyond the steps, that of the nearest does. */
static inline uint32_t recording_loop_thread(const struct recording *recording, uint64_t time_ns)
{
	if (!recording->loop_moves)
		return recording->loop_tid;
	return (recording_next_step(recording, time_ns) ?: vec_last(&recording->steps))->tid;
}

/* Of the measured steps. The caller frees it. */
uint64_t *recording_step_durations(const struct recording *recording, size_t *count);

/* NULL for one of the trainer's own threads. */
const struct worker_thread *recording_worker(const struct recording *recording, uint32_t tid);

/* As in "step 2", or "validation step 0" for one that is aside. The caller frees it. */
char *step_describe(const struct step *step);

#define RECORDING_DESCRIPTORS (3 + MAX_KERNEL_LIBRARIES)

/* Lists those that reading it needs, and returns how many they are. */
size_t recording_descriptors(const struct recording *recording, int ret[RECORDING_DESCRIPTORS]);
