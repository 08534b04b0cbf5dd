/* Each adds a line for each thing that cannot be seen with the sites that were found. */
#pragma once

#include "base/messages.h"
#include "target/sites.h"

void site_limits_of_markers(const struct sites found[QUERY_COUNT], messages *limits);
void site_limits_of_operators(const struct sites found[QUERY_COUNT], bool with_inputs,
			      messages *limits);
