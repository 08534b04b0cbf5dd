/* The options that only `serve` takes. */
#pragma once

#include "cli/option_table.h"
#include "fleet/net/profiler_service.h"

struct port_option {
	struct address address;
	bool is_off;
};

struct serve_options {
	struct service_options service;
	struct port_option http, capture;
	const char *token_path; /* or NULL */
	network_list allowed;
};

void serve_options_init(struct serve_options *options);
void serve_options_deinit(struct serve_options *options);

/* Each reports a failure. */
int serve_options_set(struct serve_options *options, enum option_id id, const char *text);
int serve_options_check(const struct serve_options *options);
