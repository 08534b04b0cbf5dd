/* Each command returns the exit status. */
#pragma once

#include "cli/options.h"

int command_record(struct options *options);
int command_doctor(struct options *options);
int command_help(void);
