/*
 * Follows a loop to another thread, as when each epoch has a new one. Other threads' markers are
 * kept while the loop's thread is silent. Once they show that one of those threads has taken over,
 * it becomes the loop's, and its markers are played from their beginning.
 */
#pragma once

#include "capture/step_rules.h"

/* Starts zeroed. */
struct loop_thread {
	VEC(struct marker_event) others; /* since the loop's latest marker */
	bool is_inside;			 /* a fetch, a backward pass or an update */
	bool was_overtaken;		 /* those hold a step */
	bool has_rivals;		 /* other threads have made steps that were not counted */
};

void loop_thread_deinit(struct loop_thread *loop);

/*
 * Takes each marker after the rule has. Returns true if its thread has taken over: `others` then
 * holds that thread's markers alone, for the caller to play.
 */
bool loop_thread_has_moved(struct loop_thread *loop, const struct step_rule *rule,
			   const struct marker_event *event);
