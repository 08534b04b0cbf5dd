#include "timeline/nodes.h"

#include "base/demangle.h"
#include "target/sites.h"

#define GENERATED "torch::autograd::generated::"

void nodes_deinit(struct nodes *nodes)
{
	map_free(&nodes->by_address);
	map_free(&nodes->class_names);
	map_free(&nodes->thread_numbers);
	vec_free(&nodes->origins);
	vec_free(&nodes->flows);
}

static struct node_origin *origin_of(const struct nodes *nodes, const struct spool_node *node)
{
	const uint64_t *index = map_find(&nodes->by_address, node->address);

	return index ? &nodes->origins.items[*index] : NULL;
}

void nodes_made(struct nodes *nodes, const struct spool_node *node, struct span *maker,
		uint32_t module)
{
	struct node_origin *origin = origin_of(nodes, node);

	if (!nodes->recording->has_sequences || node->sequence == NO_SEQUENCE ||
	    (origin && origin->sequence == node->sequence))
		return; /* each output gets the same node, and again when it is unpacked */
	if (!origin) {
		*map_at(&nodes->by_address, node->address) = nodes->origins.count;
		vec_push(&nodes->origins, (struct node_origin){0});
		origin = vec_last(&nodes->origins);
	}

	uint64_t *thread = map_at(&nodes->thread_numbers, node->header.tid + UINT64_C(1));

	if (!*thread)
		*thread = nodes->thread_numbers.count;
	*origin = (struct node_origin){
		.sequence = node->sequence, .module = module, .thread = (uint32_t)*thread};
	if (!maker)
		return;
	/* Of several, the last is the operator's own; the others renew the views that it was given.
	 */
	if (maker->call.flow)
		nodes->flows.items[maker->call.flow - 1] = FLOW_REPLACED;
	vec_push(&nodes->flows, FLOW_BEGUN);
	maker->call.flow = origin->flow = (uint32_t)nodes->flows.count;
	maker->call.sequence = node->sequence;
	maker->flags |= SPAN_HAS_SEQUENCE;
}

/* As Node::name() has it: the generated ones go without their namespace. */
static uint32_t name_of(struct nodes *nodes, uint32_t class_name)
{
	uint64_t *name = map_at(&nodes->class_names, class_name + UINT64_C(1));

	if (!*name) {
		const char *mangled = names_get(nodes->recording->classes, class_name)->text;
		cleanup_free char *demangled = demangle(mangled);
		const char *type = demangled ? demangled : mangled;
		cleanup_free char *text =
			xasprintf(NODE_NAME ": %s",
				  type + (starts_with(type, GENERATED) ? strlen(GENERATED) : 0));

		*name = 1 + names_add(nodes->names, text, strlen(text));
	}
	return (uint32_t)*name - 1;
}

void nodes_evaluated(struct nodes *nodes, const struct spool_node *node, struct span *span)
{
	struct node_origin *origin = origin_of(nodes, node);

	span->name = name_of(nodes, (uint32_t)node->class_name);
	if (!nodes->recording->has_sequences || node->sequence == NO_SEQUENCE)
		return;
	span->call.sequence = node->sequence;
	span->flags |= SPAN_HAS_SEQUENCE;
	if (!origin || origin->sequence != node->sequence)
		return;
	span->call.module = origin->module;
	span->call.forward_thread = origin->thread;
	/* A retained graph runs again, but a flow has one end. */
	if (origin->flow && nodes->flows.items[origin->flow - 1] == FLOW_BEGUN &&
	    node->header.time_ns < nodes->recording->end.time_ns) {
		nodes->flows.items[origin->flow - 1] = FLOW_WHOLE;
		span->call.flow = origin->flow;
	}
}
