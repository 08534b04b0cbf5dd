// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The hot path: every entry and exit of an operator. The loader knows which from the address. */
#include "ring.h"

SEC("uprobe")
int on_operator(struct registers *regs)
{
	struct rec_operator *record = NULL;

	if (bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < RING_BYTES - RING_MARKER_RESERVE)
		record = bpf_ringbuf_reserve(&ring, sizeof(*record), 0);
	if (!record) {
		__sync_fetch_and_add(&counters.lost, 1);
		return 0;
	}
	fill_header(&record->header, sizeof(*record), REC_OPERATOR);
	record->lost = counters.lost;
	record->site = (__u32)PROBE_ADDRESS(regs);
	record->sp = STACK_POINTER(regs);
	submit(record);
	return 0;
}
