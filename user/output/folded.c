/* A line per stack: its frames from the root, a space, and its self time in microseconds. */
#include <inttypes.h>

#include "base/clock.h"
#include "output/stack_formats.h"

/* As in torch's export_stacks, the two separators become underscores within a frame. */
static void write_frame(FILE *out, const char *name)
{
	for (; *name; name++)
		fputc(*name == ' ' || *name == ';' ? '_' : *name, out);
}

void folded_write(FILE *out, const struct call_tree *tree)
{
	VEC(uint32_t) path = {0};

	for (uint32_t leaf = 1; leaf < tree->nodes.count; leaf++) {
		uint64_t self_us = tree->nodes.items[leaf].self_ns / NS_PER_US;

		for (uint32_t id = leaf; id && self_us; id = tree->nodes.items[id].parent)
			vec_push(&path, id);
		while (path.count) {
			write_frame(out, tree->nodes.items[path.items[--path.count]].name);
			fputc(path.count ? ';' : ' ', out);
		}
		if (self_us)
			fprintf(out, "%" PRIu64 "\n", self_us);
	}
	vec_free(&path);
}
