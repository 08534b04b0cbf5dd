/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The ring, and the state in process.bpf.c, which all programs share. */
#pragma once

#include "kernel.h"
#include "records.h"
#include "ring_layout.h"

/* Weak, so that linking the programs leaves one. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, RING_MAP_BYTES(RING_BYTES));
} ring __weak SEC(".maps");

extern struct probe_counters counters;
extern struct probe_settings settings;

/* profbpf's own pid namespace, in which ids are reported; 0 for the initial one. */
extern const volatile __u32 pid_namespace;

/* A watch has a small ring, which is seldom looked at. */
extern const volatile bool only_steps;
extern const volatile __u64 ring_capacity;

/* Or the compiler checks one copy of a value and uses another, which the verifier refuses. */
#define keep_in_register(value) asm volatile("" : "+r"(value))

/* In process.bpf.c. BPF cannot fault a page in, so any read may fail. */
int report_failed_read(void);
int ring_the_bell(void);
int is_in_target(void);
__u32 own_id_in_namespace(void);
__u32 id_in_namespace(__u64 address);

static __always_inline __u32 id_of(struct task_struct *task)
{
	return pid_namespace ? id_in_namespace((__u64)BPF_CORE_READ(task, thread_pid))
			     : (__u32)BPF_CORE_READ(task, pid);
}

/*
 * The time must be read before the record takes its place in the ring. The agent's records are let
 * in up to each one's time, and a later time could let a block in ahead of its address's last free.
 */
static __always_inline void fill_header(struct rec_header *header, __u16 size, __u16 kind,
					__u64 time_ns)
{
	header->size = size;
	header->kind = kind;
	header->tid =
		pid_namespace ? own_id_in_namespace() : (__u32)bpf_get_current_task_btf()->pid;
	header->time_ns = time_ns;
}

/* Zeroed room, which must be submitted; NULL if more than `most_used` would then be in use. */
static __always_inline void *claim(__u64 size, __u64 most_used)
{
	__u32 key = 0;
	struct ring *shared = bpf_map_lookup_elem(&ring, &key);
	__u64 room = ring_room_for(size);

	if (!shared)
		return NULL;

	__u64 used = __sync_fetch_and_add(&shared->used, room) + room;

	if (used > most_used) {
		__sync_fetch_and_add(&shared->used, -room);
		return NULL;
	}
	/* Waking the loader would cost the trainer an interrupt. The loader looks on a timer. */
	if (only_steps && used > WATCH_RING_BYTES / 4)
		ring_the_bell();
	return shared->bytes + (__sync_fetch_and_add(&shared->head, room) & (ring_capacity - 8));
}

/* The last eighth is left to markers, so that an overflow loses no step. */
static __always_inline void *claim_bulk(__u64 size)
{
	return claim(size, ring_capacity / 8 * 7);
}

static __always_inline void submit(void *record)
{
	const struct rec_header *header = record;

	store_last(record, header->size | (__u32)header->kind << 16 | RING_READY);
}

static __always_inline int count_loss(void)
{
	__sync_fetch_and_add(&counters.lost, 1);
	return 0;
}

static __always_inline void *reserve_bulk(__u16 size, __u16 kind)
{
	__u64 time_ns = bpf_ktime_get_ns();
	struct rec_bulk *record = claim_bulk(size);

	if (!record) {
		count_loss();
		return NULL;
	}
	fill_header(&record->header, size, kind, time_ns);
	record->lost = counters.lost;
	return record;
}

/* 0 if it cannot be read. */
static __always_inline __u64 peek(__u64 address)
{
	__u64 word;

	bpf_probe_read_user(&word, sizeof(word), (const void *)address);
	return word;
}
