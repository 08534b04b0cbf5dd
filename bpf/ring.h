/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The ring, and the state in process.bpf.c, which all programs share. */
#pragma once

#include "kernel.h"
#include "records.h"

/* Weak, so that linking the programs leaves one. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, RING_BYTES);
} ring __weak SEC(".maps");

extern struct probe_counters counters;
extern struct probe_settings settings;

/* Asking the ring for its room is a seventh of a hit's work, so the answer is kept for a while. */
extern bool had_room;
extern __u64 asked_room_ns;

/* profbpf's own pid namespace, in which ids are reported; 0 for the initial one. */
extern const volatile __u32 pid_namespace;

/* A watch has a small ring, which is seldom looked at. */
extern const volatile bool only_steps;

/* Too short for all the threads of a large machine to fill the eighth that markers have. */
#define ROOM_LASTS_NS 20000

/* Or the compiler checks one copy of a value and uses another, which the verifier refuses. */
#define keep_in_register(value) asm volatile("" : "+r"(value))

/* In process.bpf.c. BPF cannot fault a page in, so any read may fail. */
int report_failed_read(void);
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

/* Waking the loader would cost the trainer an interrupt. The loader looks on a timer instead. */
static __always_inline void submit(void *record)
{
	bool is_filling =
		only_steps && bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > WATCH_RING_BYTES / 4;

	bpf_ringbuf_submit(record, is_filling ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

static __always_inline int count_loss(void)
{
	__sync_fetch_and_add(&counters.lost, 1);
	return 0;
}

/* The last eighth is left to markers, so that an overflow loses no step. */
static __always_inline bool has_bulk_room(void)
{
	return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) <
	       (only_steps ? WATCH_RING_BYTES : RING_BYTES) / 8 * 7UL;
}

static __always_inline void *reserve_bulk(__u16 size, __u16 kind)
{
	__u64 time_ns = bpf_ktime_get_ns();
	bool has_room = (had_room && !only_steps) || has_bulk_room();
	struct rec_bulk *record = has_room ? bpf_ringbuf_reserve(&ring, size, 0) : NULL;

	if (!record) {
		count_loss();
		return NULL;
	}
	fill_header(&record->header, size, kind, time_ns);
	record->lost = counters.lost;
	if (time_ns - asked_room_ns > ROOM_LASTS_NS) {
		had_room = has_bulk_room();
		asked_room_ns = time_ns;
	}
	return record;
}

/* 0 if it cannot be read. */
static __always_inline __u64 peek(__u64 address)
{
	__u64 word;

	bpf_probe_read_user(&word, sizeof(word), (const void *)address);
	return word;
}
