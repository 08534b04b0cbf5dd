/*
 * Pairs operators' entries with their exits. An exception skips the exit, so each frame is also
 * known by its stack pointer: a hit at or above it shows that the frame is gone.
 */
#pragma once

#include "capture/recording.h"
#include "timeline/span.h"

struct frame {
	uint64_t sp;
	uint32_t site_name; /* which its exit will have */
	struct span span;
};

struct thread_frames {
	uint32_t tid;
	uint64_t latest_ns;
	VEC(struct frame) stack;
};

struct frames {
	/* The span may be changed. Its begin_ns is 0 if the entry was not seen. */
	void (*emit)(void *context, struct span *span);
	void *context;
	uint32_t node_name; /* the site name that stands for autograd's nodes, or NAME_NONE */
	VEC(struct thread_frames) threads;
	bool after_gap;
};

void frames_deinit(struct frames *frames);

/* Returns the span that an entry has opened, or else NULL. */
struct span *frames_follow(struct frames *frames, const struct spool_frame *record);

/* Open spans, which the caller may add to; NULL for none. */
struct span *frames_innermost(struct frames *frames, uint32_t tid);
struct span *frames_outermost_operator(struct frames *frames, uint32_t tid);

/* Ends all that are open, as cut: at the window's end, or where records were lost. */
void frames_cut(struct frames *frames, uint64_t time_ns);
