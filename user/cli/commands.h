/* Each command returns the exit status. */
#pragma once

#include "cli/options.h"

int command_record(struct options *options);
int command_doctor(struct options *options);
int command_dump(struct options *options);
int command_ps(struct options *options);
int command_top(struct options *options);
int command_serve(struct options *options);
int command_report(struct options *options);
int command_diff(struct options *options);
int command_merge(struct options *options);
int command_convert(struct options *options);
int command_help(enum command command);
