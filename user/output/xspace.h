/* A Chrome trace as an XSpace, the format of xprof and of TensorBoard's profile plugin. */
#pragma once

#include <stdio.h>

#define XSPACE_EXTENSION ".xplane.pb"

/* Returns as trace_file_read() does. The trace is read twice; the scratch files must be empty. */
int xspace_convert(int trace, const char *path, FILE *out, const int scratch[2]);
