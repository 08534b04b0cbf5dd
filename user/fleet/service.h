/* The node service's state, which its ports read and order captures from. */
#pragma once

#include "fleet/sampling.h"
#include "fleet/shipper.h"

struct service_options {
	struct node_options node;
	struct store_options store;
	struct orders_options orders;
	struct sampling_options sampling;
	const char *upload_url; /* or NULL */
};

/* It must not move. */
struct service {
	struct node node;
	struct store store;
	struct shipper shipper;
	struct orders orders;
	struct sampling sampling;
	uint64_t tidied_ns;
	uint64_t refused; /* requests, for who sent them */
};

/* Reports a failure. Needs a deinit either way. */
int service_init(struct service *service, const struct service_options *options,
		 const pid_list *pids, int wake);
void service_deinit(struct service *service);

/* Returns the milliseconds until it wants to be polled again. */
int service_poll(struct service *service);
