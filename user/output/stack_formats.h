/* The formats that are written from the call tree, each in a file of its name. */
#pragma once

#include "analysis/call_tree.h"

void folded_write(FILE *out, const struct call_tree *tree);

/* Not yet compressed. */
void pprof_write(FILE *out, const struct call_tree *tree);

void flamegraph_write(FILE *out, const struct call_tree *tree);
