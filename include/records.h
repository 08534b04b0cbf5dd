/* What the BPF programs and the loader share: the ring's records and the table of markers. */
#pragma once

#include <linux/types.h>

#include "input_records.h"
#include "stack_records.h"
#include "state_records.h"

#define LABEL_MAX_BYTES 1024
#define LABEL_UNREADABLE 0xffffffffU /* as its length */
#define MAX_MARKER_SITES 32

/* What a probe site stands for. docs/probes.md says where each one lies. */
/* Stretches of this are tested by their ends, so a role goes beside its kin; CUDA's stay last. */
enum site_role {
	SITE_OPERATOR_ENTER,
	SITE_OPERATOR_EXIT, /* also of an autograd node */
	SITE_OPERATOR_FLOATS,
	SITE_NODE_ENTER,
	SITE_NODE_LINK, /* a tensor is given the node that will compute its gradient */
	SITE_ALLOCATE,
	SITE_FREE,
	SITE_LABEL_ENTER,	  /* record_function's entry, which has the name */
	SITE_LABEL_ENTER_OLD_ABI, /* the same with the std::string from before C++11 */
	SITE_LABEL_CONSTRUCT,	  /* the constructor of any RecordFunction */
	SITE_LABEL_END,		  /* end() of any RecordFunction */
	SITE_LABEL_HELD,	  /* late in record_function's entry, when its object exists */
	SITE_LABEL_RELEASE,	  /* where record_function's exit lets go of that object */
	SITE_BACKWARD_ENTER,
	SITE_BACKWARD_EXIT,
	SITE_SEED,	 /* random_ and randperm, which a DataLoader calls to begin a pass */
	SITE_GLOO_BEGIN, /* a collective is made */
	SITE_GLOO_END,
	SITE_FUNCTION, /* only a record: the code of --step function was read, by `caller` */
	SITE_CATCH,    /* a C++ handler begins */
	SITE_AGENT,    /* its hook; as a record, the thread has taken the chunk in `object` */
	SITE_COLLECTOR_ENTER, /* of garbage, in CPython */
	SITE_COLLECTOR_EXIT,
	SITE_DEVICE_MEMORY,
	SITE_CUDA_ENTER,
	SITE_CUDA_ENTER_ONLY, /* of a function whose exits could not be found */
	SITE_CUDA_EXIT,	      /* a call may pass several: the last one counts */
	SITE_ROLE_COUNT,
};

struct marker_site {
	__u64 address;
	__u32 role;
	__u32 stack_used;
};

enum rec_kind {
	REC_OPERATOR,	   /* struct rec_operator, then its inputs' words */
	REC_FLOATS,	   /* struct rec_floats */
	REC_NODE,	   /* struct rec_node */
	REC_MEMORY,	   /* struct rec_memory */
	REC_STACK,	   /* struct rec_stack, then its frames from the innermost */
	REC_FAILED_READ,   /* struct rec_bulk */
	REC_MARKER,	   /* struct rec_marker */
	REC_LABEL,	   /* struct rec_label */
	REC_DEVICE_MEMORY, /* struct rec_device_memory */
	REC_CUDA,	   /* struct rec_cuda */
	REC_COLLECTIVE, /* struct rec_operator with the work for `sp`, its title, its inputs' words
			 */
	REC_STATE,	/* struct rec_state */
};

struct rec_header {
	__u16 size;
	__u16 kind;
	__u32 tid;
	__u64 time_ns;
};

/* How every record begins. */
struct rec_bulk {
	struct rec_header header;
	__u32 lost; /* records lost so far: a change places a gap in the stream */
};

struct rec_operator {
	struct rec_header header;
	__u32 lost;
	__u32 site; /* the low half of the probe's address; of a collective, its number or 0 */
	__u64 sp;
};

#define COLLECTIVE_TITLE_BYTES 48

struct rec_floats {
	struct rec_header header;
	__u32 lost;
	__u32 saved; /* a bit for each of the registers that could be read */
	__u64 registers[FLOAT_REGISTERS];
};

struct rec_node {
	struct rec_operator hit;
	__u64 node, vtable, sequence;
	__u64 python_type; /* if it is a torch.autograd.Function's */
};

struct rec_memory {
	struct rec_header header;
	__u32 lost;
	__u32 is_free;
	__u64 address, size;
};

struct rec_device_memory {
	struct rec_header header;
	__u32 lost;
	__u32 device;
	__u64 address;
	__s64 bytes; /* negative when freed */
	__u64 allocated, reserved;
};

#define CUDA_ARGUMENTS 9

/* Where a launch's configuration is copied to, if it is passed by its address. */
#define CUDA_CONFIG_WORD 2
#define CUDA_CONFIG_WORDS 5

struct cuda_site {
	__u16 function; /* in the table of target/cuda_api.c */
	__u8 role;
	__u8 has_config;
	__u32 stack_used;
};

/* A call of CUDA or NCCL. The record of an exit ends before `caller`. */
struct rec_cuda {
	struct rec_header header;
	__u32 lost;
	__u16 function;
	__u8 role;
	__u8 unread; /* some arguments */
	__u64 sp;
	__u64 caller;
	__u64 arguments[CUDA_ARGUMENTS];
};

struct rec_stack {
	struct rec_header header;
	__u32 lost;
	__u16 cause;
	__u16 cut; /* its outer frames are missing */
};

struct rec_state {
	struct rec_header header;
	__u32 lost, padding;
	struct state_details details;
};

/* How a DataLoader's __next__ ended. */
enum fetch_outcome {
	FETCH_UNKNOWN,
	FETCH_BATCH,
	FETCH_EXHAUSTED,
};

struct rec_marker {
	struct rec_header header;
	__u32 lost;
	__u32 lost_markers; /* those of `lost` that were markers */
	__u32 role;
	__u32 name_length;   /* of a label, before any cut */
	__u64 sp;	     /* as it was when the function was entered */
	__u64 object;	     /* of a label: an address at or near its RecordFunction */
	__u64 caller;	     /* of SITE_LABEL_END: the return address */
	__u32 agent_dropped; /* the agent's count of them, at this moment */
	__u32 outcome;	     /* of a label that ends, were it a fetch */
};

/* A label begins. The record ends after the part of `name` that it needs. */
struct rec_label {
	struct rec_marker marker;
	char name[LABEL_MAX_BYTES];
};

struct site_plan {
	__u32 name;
	__u32 stack_used;
	__u8 role;
	struct call_plan call;
	struct float_plan floats;
};

/* Which of a gloo work's constructor's arguments is the title. The optional inputs are next. */
#define GLOO_TITLE_WORD 0xf
#define GLOO_NUMBER_SHIFT 8  /* the same for its sequence number, or 0 before torch 2.2 */
#define GLOO_FLAG_FIRST 0x10 /* as in c10::optional, which torch had until 2.1 */

/* What the loader tells the programs while they run. */
struct probe_settings {
	__u64 node_enter, node_links[2], allocate, device_memory, collector_enter; /* sites */
	__u64 function_type;  /* torch._C._FunctionBase */
	__u64 stop_iteration; /* the class */
	__u64 agent_dropped;  /* where the trainer has that count */
	__u64 collecting;     /* CPython's flag for its garbage collector */
	struct tensor_layout tensors;
	struct python_layout python;
	__u32 with_stacks; /* of operators, beside those of fetches */
	__u32 gloo_arguments, collector_stack_used;
	__u32 recording;  /* the operator probes are all in place */
	__u32 generation; /* how often they have been */
	__u32 has_relocations;
};

/* What differs in a worker that has the trainer's libraries at other addresses. */
struct relocation {
	__u64 torch_slide; /* its addresses in libtorch, less the trainer's */
	__u64 undefined_tensor, thread_list;
};

struct probe_counters {
	__u32 lost;
	__u32 lost_markers;
	__u32 forks;
	__u32 offspring; /* children made in any way, and theirs; not counted for a watch */
	__u32 execs;
	__u32 hits; /* counted only for a watch */
	/* The latest sample at which CPython's flag for its collector belied the probes. */
	__u64 collection_missed_ns;
	__u64 collector_hit_ns;
};

_Static_assert(sizeof(struct rec_header) == 16, "layout is shared with BPF");
_Static_assert(sizeof(struct rec_operator) == 32, "layout is shared with BPF");
_Static_assert(sizeof(struct rec_marker) == 64, "layout is shared with BPF");

/* Whether it begins with a rec_marker. */
static inline int record_is_marker(const struct rec_header *record)
{
	return record->kind == REC_MARKER || record->kind == REC_LABEL;
}
