/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the programs for shapes and stacks share. */
#pragma once

#include "scratch.h"

struct entering_label {
	__u64 name;	   /* a std::string; 0 while the thread is entering none */
	__u64 result_slot; /* where the pointer to the object will be */
	__u32 old_abi;
	__u32 announced;
};

struct thread_state {
	__u64 has_marked; /* its states matter, even without Python. First, for the loader to set.
			   */
	__u32 generation; /* of the probes under which `top_*` were set */
	__u32 top_name;	  /* the outermost operator that is open */
	__u32 top_depth;  /* how many of that name are */
	__u32 leading;	  /* a stack has gone ahead of a span's beginning; a sample must not come
			     between */
	__u64 top_sp;
	__u64 agent_busy;  /* where the agent counts its open operators */
	__u64 agent_calls; /* ahead of a window */
	__u64 python;	   /* its PyThreadState */
	struct entering_label entering;
	__u64 plain_label; /* the object of its latest label, unless that is a fetch */
	__u64 searched_head, searched_head_id;
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct thread_state);
} threads __weak SEC(".maps");

static __always_inline struct thread_state *this_thread(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread_state *thread =
		bpf_task_storage_get(&threads, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);

	if (!thread) /* making it fails if a sample interrupts that, and makes it first */
		thread = bpf_task_storage_get(&threads, task, NULL, 0);
	if (thread && thread->generation != settings.generation) {
		thread->generation = settings.generation;
		thread->top_depth = thread->leading = 0;
	}
	return thread;
}

static __always_inline bool is_in_operator(const struct thread_state *thread)
{
	return thread->top_depth || (thread->agent_busy && (__u32)peek(thread->agent_busy));
}

/* Each is defined in one .bpf.c, and used in others. */
int put_argument(struct scratch *scratch, const struct argument_plan *plan);
__u32 fetch_outcome(struct thread_state *thread);
int send_stack(struct thread_state *thread, __u32 cause);
int send_state_of(__u32 tid, const struct state_details *details);
int check_collector(void);
