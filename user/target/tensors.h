/* Where this process's tensors keep their sizes. */
#pragma once

#include "target/sites.h"

/* -ENOTSUP if it is not the layout in input_records.h; -EAGAIN if the library is still being
 * loaded. */
int tensors_find_layout(const struct process *process, const struct library *c10,
			const struct sites *c10_sites, const struct sites *operator_sites,
			struct tensor_layout *ret);
