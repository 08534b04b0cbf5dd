#include "fleet/service.h"

#include <errno.h>

#define TIDYING_NS NS_PER_S

int service_init(struct service *service, const struct service_options *options,
		 const pid_list *pids, int wake)
{
	*service = (struct service){
		.orders = {.options = &options->orders,
			   .node = &service->node,
			   .store = &service->store},
		.sampling = {.options = &options->sampling, .orders = &service->orders},
	};
	if (node_init(&service->node, &options->node, pids, wake) ||
	    (options->upload_url && shipper_init(&service->shipper, options->upload_url)))
		return -EINVAL;
	return store_open(&service->store, &options->store);
}

void service_deinit(struct service *service)
{
	orders_deinit(&service->orders);
	shipper_deinit(&service->shipper);
	node_deinit(&service->node);
	store_close(&service->store);
}

int service_poll(struct service *service)
{
	int timeout_ms = node_poll(&service->node);
	uint64_t now_ns = clock_now_ns();

	orders_poll(&service->orders);
	sampling_poll(&service->sampling);
	shipper_poll(&service->shipper, &service->store);
	if (now_ns > service->tidied_ns + TIDYING_NS) {
		service->tidied_ns = now_ns;
		store_enforce_limits(&service->store);
	}
	return timeout_ms;
}
