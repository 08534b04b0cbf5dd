/*
 * The memory that the agent shares with profbpf.
 *
 * An agent outlives the profbpf that loaded it, so this layout is an interface between releases.
 * A release may use spare bytes and add abilities, record kinds and flags. Anything else needs a
 * new AGENT_PROTOCOL, and then gets an agent of its own beside the old one.
 */
#pragma once

#include <linux/types.h>

#include "gpu_records.h"
#include "input_records.h"
#include "stack_records.h"

#define AGENT_MAGIC 0x746e656761667062ULL /* "bpfagent" */
#define AGENT_PROTOCOL 1

/* Of the two files in memory, as /proc/PID/maps shows them. */
#define AGENT_CODE_NAME "profbpf-agent"
#define AGENT_MEMORY_NAME "profbpf-shared"

/* A session ends by itself when the heartbeat has stood still for this long. */
#define AGENT_LEASE_MS 3000

#define AGENT_NAME_BYTES 1024

enum agent_ability {
	AGENT_OPERATORS = 1 << 0,
	AGENT_SEQUENCES = 1 << 1,
	AGENT_INPUTS = 1 << 2,
	AGENT_STACKS = 1 << 3,
	AGENT_QUICK_CLOCK = 1 << 4, /* wanted only where the CPU's counter is steady */
	AGENT_ALLOCATIONS = 1 << 5, /* it may come and go with each answer */
};

struct agent_request {
	__u32 session; /* 0: be idle */
	__u32 wanted;  /* abilities */
	struct tensor_layout tensors;
	/*
	 * Its `module_call` may be set during a session. That says that the layout is proven, and
	 * lets the agent read stacks itself.
	 */
	struct python_layout python;
	__u8 spare[56];
};

struct agent_control {
	/* The agent's. The magic is written last. */
	__u64 magic;
	__u32 protocol;
	__u32 abilities; /* with this torch; known from the first answer */
	__u64 hook;	 /* a function that does nothing, for BPF to probe */
	__u32 answered;	 /* catches up with `requested` */
	__u32 lapsed_session;
	__u32 pulse; /* goes up whenever its first thread wakes */
	__u8 spare[92];

	/* profbpf's. */
	__u32 requested; /* a futex; goes up once `request` is written */
	__u32 heartbeat;
	__u32 vetted_filters; /* the trainer's seccomp filters when it was loaded, plus one */
	__u32 padding;
	struct agent_request request;
};

/* The hook's first argument. */
enum agent_call {
	AGENT_CALL_CHUNK, /* this thread took the chunk in the second argument */
	/* Take a stack. The second is the address of a __u32 that is not 0 while the stack stands.
	 */
	AGENT_CALL_OPERATOR, /* it is that of the operator which begins next */
	AGENT_CALL_EDGE,     /* something else begins or ends */
};

/*
 * Records go into chunks, each written by one thread, so a thread needs an atomic operation only
 * to take the next. The free ones go round in a ring: profbpf gives, and threads take.
 */
#define AGENT_CHUNKS 1024U
#define AGENT_CHUNK_BYTES (32U << 10)

struct agent_ring {
	__u32 taken;
	__u32 lost; /* records for which there was no chunk, in all sessions */
	__u8 padding[56];
	__u32 given;
	__u16 free[AGENT_CHUNKS];
};

#define AGENT_CHUNK_CLOSED (1U << 31)

struct agent_chunk {
	__u64 state; /* the session in the high half; below, the bytes in use and whether closed */
	__u8 padding[56];
	__u8 bytes[AGENT_CHUNK_BYTES - 64];
};

struct agent_memory {
	union {
		struct {
			struct agent_control control;
			__u8 spare[1024 - sizeof(struct agent_control)];
			struct agent_ring ring;
			__u8 spare_too[3072 - sizeof(struct agent_ring)];
			struct gpu_control gpu;
		};
		__u8 largest_page[64 << 10];
	};
	struct agent_chunk chunks[AGENT_CHUNKS]; /* they take up memory only during a session */
	__u8 gpu_ring[GPU_RING_BYTES];		 /* likewise */
};

enum agent_record_kind {
	/*
	 * Pairs with the same `object`. A beginning has a name of `detail` bytes, padded to 8, and
	 * then the words of its inputs.
	 */
	AGENT_ENTER, /* nested on its thread */
	AGENT_EXIT,
	AGENT_RANGE_BEGIN, /* may interleave, and end on another thread */
	AGENT_RANGE_END,
	/* `object` is a node's sequence number, and `detail` torch's number for its maker thread.
	 */
	AGENT_NODE_MADE,
	AGENT_NODE_RUNS,
	AGENT_STACK, /* `detail` is its cause, and its frames follow, innermost first */
	AGENT_BLOCK, /* the CPU's allocator has handed out `object`; its size follows, in a word */
};

enum agent_record_flag {
	AGENT_THREW = 1 << 0,
	AGENT_NAME_CUT = 1 << 1,
	AGENT_INPUTS_CUT = 1 << 2,
	AGENT_LABEL = 1 << 3, /* of a range: torch shows it as an annotation */
	AGENT_STACK_CUT = 1 << 4,
};

struct agent_record {
	__u16 size;
	__u8 kind, flags;
	__u32 detail;
	__u64 time_ns; /* the trainer's CLOCK_MONOTONIC */
	__u64 object;
};

#define AGENT_PADDED(bytes) (((bytes) + 7UL) / 8 * 8)

#define AGENT_NODE_PREFIX "autograd::engine::evaluate_function: "

_Static_assert(__builtin_offsetof(struct agent_control, requested) == 128, "released layout");
_Static_assert(sizeof(struct agent_control) == 272, "released layout");
_Static_assert(__builtin_offsetof(struct agent_memory, ring) == 1024, "released layout");
_Static_assert(__builtin_offsetof(struct agent_memory, gpu) == 4096, "released layout");
_Static_assert(sizeof(struct agent_memory) == (64U << 10) + (64U << 20), "released layout");
_Static_assert(sizeof(struct agent_record) == 24, "released layout");
_Static_assert(sizeof(struct python_layout) == 48 && sizeof(struct python_frame) == 32,
	       "released layout");
