/* Trainers' latest stack samples as one CPU profile in pprof's format, labelled by job. */
#pragma once

#include "fleet/listing.h"

/* Not compressed. */
void stack_profile_write(FILE *out, const resident_list *trainers, uint64_t duration_ns,
			 unsigned rate);
