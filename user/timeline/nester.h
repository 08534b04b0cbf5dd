/*
 * Gives sorted spans their depth. Labels need not nest: one may begin inside another and end after
 * it. Viewers drop such a span, so it is split where the other ends.
 */
#pragma once

#include "base/vec.h"
#include "timeline/sorter.h"

/* Starts zeroed. */
struct nester {
	VEC(uint64_t) ends; /* of the spans that are open on `tid` */
	uint32_t tid;
	VEC(struct span) waiting; /* in reverse order */
	struct span ahead;	  /* the sorter's next */
	bool has_ahead;
};

void nester_deinit(struct nester *nester);

/* As sorter_next(). */
int nester_next(struct nester *nester, struct sorter *sorter, struct span *ret);
