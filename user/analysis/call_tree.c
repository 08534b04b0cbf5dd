#include "analysis/call_tree.h"

#include "base/text.h"

void call_tree_init(struct call_tree *tree, const struct timeline *timeline)
{
	*tree = (struct call_tree){.timeline = timeline};
	vec_push(&tree->nodes, (struct call_node){.name = xstrdup("all")});
}

void call_tree_deinit(struct call_tree *tree)
{
	vec_for_each (node, &tree->nodes)
		free(node->name);
	vec_free(&tree->nodes);
	vec_free(&tree->path);
	map_free(&tree->index);
}

static uint32_t add_node(struct call_tree *tree, uint32_t parent, const struct name *name,
			 const struct span *span)
{
	cleanup_free char *printable = text_printable(name->text, name->length);
	uint32_t id = (uint32_t)tree->nodes.count;
	bool sampled = span->flags & SPAN_SAMPLED;

	vec_push(&tree->nodes,
		 (struct call_node){
			 .name = xasprintf("%s%s", name->length ? printable : "(no name)",
					   sampled ? SAMPLED_MARK : ""),
			 .function = span->kind == SPAN_PYTHON ? span->python.function : 0,
			 .parent = parent,
			 .depth = span->depth + 1,
			 .kind = span->kind,
			 .sampled = sampled,
		 });

	struct call_node *above = &tree->nodes.items[parent];

	*(above->last_child ? &tree->nodes.items[above->last_child].next_sibling
			    : &above->first_child) = id;
	above->last_child = id;
	return id;
}

void call_tree_add(struct call_tree *tree, const struct span *span)
{
	if (span->kind == SPAN_MEMORY)
		return;

	uint32_t parent = span->depth ? tree->path.items[span->depth - 1] : 0;
	uint32_t name = timeline_group_name(tree->timeline, span);
	uint64_t duration_ns = span->end_ns - span->begin_ns;
	uint64_t *id = map_at(&tree->index, (parent + UINT64_C(1)) << 33 | (uint64_t)name << 1 |
						    !!(span->flags & SPAN_SAMPLED));

	if (!*id)
		*id = add_node(tree, parent, names_get(&tree->timeline->names, name), span);
	tree->nodes.items[*id].total_ns += duration_ns;
	tree->nodes.items[*id].self_ns += duration_ns;
	if (parent)
		tree->nodes.items[parent].self_ns -= duration_ns;
	else
		tree->nodes.items[0].total_ns += duration_ns;
	tree->path.count = span->depth;
	vec_push(&tree->path, (uint32_t)*id);
}
