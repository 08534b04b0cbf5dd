/* Each node of the tree is a location with a function of its own. */
#include "base/text.h"
#include "output/pprof_fields.h"
#include "output/stack_formats.h"

static uint32_t add_string(struct names *strings, const char *text)
{
	cleanup_free char *printable = text_printable(text, strlen(text));

	return names_add(strings, printable, strlen(printable));
}

/* Returns the line that it begins on, or 0. */
static uint64_t add_function(protobuf *profile, struct names *strings, const struct call_tree *tree,
			     uint32_t id)
{
	const struct call_node *node = &tree->nodes.items[id];
	const struct stack_table *table = tree->timeline->recording->stacks;
	const struct python_function *python =
		node->function ? stack_table_function(table, node->function) : NULL;
	cleanup_free char *name =
		python ? xasprintf("%s%s", stack_table_string(table, python->name),
				   node->sampled ? SAMPLED_MARK : "")
		       : xstrdup(node->name);
	uint64_t line = python && python->first_line > 0 ? (uint64_t)python->first_line : 0;
	protobuf function = {0};

	protobuf_number(&function, FUNCTION_ID, id);
	protobuf_number(&function, FUNCTION_NAME, add_string(strings, name));
	if (python && python->file)
		protobuf_number(&function, FUNCTION_FILE,
				add_string(strings, stack_table_string(table, python->file)));
	protobuf_number(&function, FUNCTION_START_LINE, line);
	protobuf_nest(profile, PROFILE_FUNCTION, &function);
	return line;
}

static void add_node(protobuf *profile, struct names *strings, const struct call_tree *tree,
		     uint32_t id)
{
	protobuf line = {0}, location = {0}, sample = {0};

	protobuf_number(&line, LINE_FUNCTION, id);
	protobuf_number(&line, LINE_NUMBER, add_function(profile, strings, tree, id));
	protobuf_number(&location, LOCATION_ID, id);
	protobuf_nest(&location, LOCATION_LINE, &line);
	protobuf_nest(profile, PROFILE_LOCATION, &location);

	if (!tree->nodes.items[id].self_ns)
		return;
	for (uint32_t frame = id; frame; frame = tree->nodes.items[frame].parent)
		protobuf_number(&sample, SAMPLE_LOCATION, frame);
	protobuf_number(&sample, SAMPLE_VALUE, tree->nodes.items[id].self_ns);
	protobuf_nest(profile, PROFILE_SAMPLE, &sample);
}

void pprof_write(FILE *out, const struct call_tree *tree)
{
	const struct recording *recording = tree->timeline->recording;
	cleanup(names_free) struct names strings = {0};
	protobuf profile = {0}, type = {0};

	add_string(&strings, ""); /* the format wants it first */
	protobuf_number(&type, VALUE_TYPE, add_string(&strings, "wall"));
	protobuf_number(&type, VALUE_UNIT, add_string(&strings, "nanoseconds"));
	protobuf_nest(&profile, PROFILE_SAMPLE_TYPE, &type);
	protobuf_number(&profile, PROFILE_TIME,
			recording->begin.time_ns + (uint64_t)recording->wall_offset_ns);
	protobuf_number(&profile, PROFILE_DURATION,
			recording->end.time_ns - recording->begin.time_ns);
	for (uint32_t id = 1; id < tree->nodes.count; id++) {
		add_node(&profile, &strings, tree, id);
		protobuf_write(out, &profile);
	}
	vec_for_each (string, &strings.list)
		protobuf_bytes(&profile, PROFILE_STRING, string->text, string->length);
	protobuf_write(out, &profile);
}
