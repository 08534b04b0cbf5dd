/* gloo's collectives as spans on its own threads, named and sized as by torch.profiler. */
#pragma once

#include "base/map.h"
#include "capture/spool.h"

/* A zeroed one is empty. */
struct collectives {
	VEC(struct rec_operator *) waiting; /* oldest first */
	struct map free_since_ns;	    /* by thread */
	collective_ends ends;		    /* the latest */
};

void collectives_deinit(struct collectives *collectives);

void collectives_begin(struct collectives *collectives, const struct rec_operator *record);

/* Gives a window that has just closed the numbers of its last collectives. */
void collectives_describe(const struct collectives *collectives, struct recording *recording);

/* `spool` is NULL if another source has the span. */
void collectives_end(struct collectives *collectives, const struct rec_marker *marker,
		     struct spool *spool);
