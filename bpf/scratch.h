/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Room to build a record whose size is not known beforehand. A uprobe's program stays on its CPU
 * but can be preempted there by another, so each CPU has several, and they are claimed.
 */
#pragma once

#include "relocation.h"

#define SCRATCH_PER_CPU 8

/* The most that one input can add after its place was checked. */
#define INPUT_SLACK (2 + 2 * MAX_RANK)

struct scratch {
	__u64 claimed;
	__u32 used;			     /* words of inputs, or frames */
	__u32 failed;			     /* a read did */
	__u64 undefined_tensor, module_call; /* as this process has them */
	__u64 arguments[REGISTER_WORDS + MAX_STACK_WORDS + 8];
	__u64 pointee[CODE_BYTES / 8]; /* of the argument in hand, or of a frame's code */
	union {
		struct {
			struct rec_operator hit;
			__u64 words[MAX_INPUT_WORDS + INPUT_SLACK];
		} call;
		struct {
			struct rec_stack head;
			struct python_frame frames[MAX_FRAMES];
		} stack;
	};
};

_Static_assert(sizeof(((struct scratch *)0)->call) <= RING_LARGEST_RECORD, "it must fit");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, SCRATCH_PER_CPU);
	__type(key, __u32);
	__type(value, struct scratch);
} scratches __weak SEC(".maps");

static __always_inline struct scratch *scratch_claim(void)
{
	for (__u32 i = 0; i < SCRATCH_PER_CPU; i++) {
		__u32 key = i;
		struct scratch *scratch = bpf_map_lookup_elem(&scratches, &key);

		if (scratch && !__sync_val_compare_and_swap(&scratch->claimed, 0, 1)) {
			const struct relocation *moved = this_relocation();

			scratch->used = scratch->failed = 0;
			scratch->undefined_tensor =
				moved ? moved->undefined_tensor : settings.tensors.undefined;
			scratch->module_call = moved ? 0 : settings.python.module_call;
			return scratch;
		}
	}
	return NULL;
}

/* Sends the record at the start of the union, and gives the scratch back. */
static __always_inline void scratch_send(struct scratch *scratch, __u64 size, __u16 kind)
{
	struct rec_operator *record = &scratch->call.hit; /* all kinds begin alike */

	keep_in_register(size);
	if (scratch->failed)
		report_failed_read();
	fill_header(&record->header, size, kind, bpf_ktime_get_ns());
	record->lost = counters.lost;

	void *place = size <= sizeof(scratch->call) ? claim_bulk(size) : NULL;

	if (place) {
		bpf_probe_read_kernel(place, size, record);
		submit(place);
	} else {
		count_loss();
	}
	scratch->claimed = 0;
}

/* Leaves zeros if it fails. */
static __always_inline bool scratch_read(struct scratch *scratch, void *to, __u32 size, __u64 from)
{
	if (!bpf_probe_read_user(to, size, (const void *)from))
		return true;
	scratch->failed = true;
	return false;
}
