/* What saved_trace.c, which reads a file's facts, shares with saved_events.c. */
#pragma once

#include "timeline/file/saved_inputs.h"
#include "timeline/file/saved_trace.h"
#include "timeline/file/trace_file.h"

struct loading {
	struct recording *recording;
	struct timeline *timeline;
	struct input_reader inputs;
	struct sorter *launches; /* calls and their work, by correlation */

	struct names odd_threads;   /* those that a number alone does not name */
	struct map operator_counts; /* by thread */
	struct map first_work; /* by thread: twice the earliest time, plus 1 if that was no node */
	int64_t pid;	       /* of the first thread; -1 before that */
	uint64_t gpu_begin_ns, gpu_end_ns;
	size_t name_bytes;
	uint64_t unsound; /* events that were left out for their times */
	uint64_t unpaired, launch_count;
	struct names unread_categories; /* the first few */
	uint64_t unread;
	bool lists_devices, has_unread_device;
	bool has_torch, is_merged, was_cut, names_dropped;
	double overhead_percent; /* NAN if it is not given */
};

void loading_add_event(void *context, const struct trace_event *event);

/* For a trace with no steps: the one with the most operators, but not autograd's own. */
uint32_t loading_guess_loop_thread(const struct loading *loading);

/* Puts each piece of GPU work inside the call that launched it. */
int loading_join_launches(struct loading *loading);
int loading_compare_launches(const struct span *a, const struct span *b);
