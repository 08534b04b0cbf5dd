/*
 * A return probe replaces the return address, which the C++ unwinder cannot pass, so the first
 * exception would kill the trainer. Exits are therefore probed inside the function. On x86-64 a
 * probe on `ret` is single-stepped, so we look for an emulated instruction shortly before it.
 *
 * "The last branch before ret" is not that instruction: in builds without the stack protector it
 * lies on a path that is rarely taken. We build the function's control-flow graph instead, cold
 * parts included, and take the emulated instruction nearest to each `ret` that every path to that
 * `ret` passes. It must have a way to the `ret` without a call, which shows that the work is
 * behind it, and no chosen point may lead to another or to itself. Failing that, `ret` is probed.
 *
 * A probe in the middle of an instruction attaches without complaint and corrupts the code, so
 * decoding only ever starts at a function, a branch target or the end of a decoded instruction.
 */
#include "target/flow.h"

#include <elf.h>
#include <errno.h>

#define MAX_INSNS 16384
#define SLOT_COUNT (2UL * MAX_INSNS)
#define MAX_STRAIGHT_LINE 32
#define MAX_PROLOGUE 128
#define MAX_CANDIDATES 8
#define NONE (-1)

struct node {
	struct insn insn;
	uint64_t range_end; /* falling through stops here */
	int successors[2];
	int reached_from; /* on some path from the entry */
	unsigned visit;
};

struct graph {
	const struct elf_file *elf;
	VEC(struct node) nodes; /* the entry comes first */
	VEC(int) pending;
	uint16_t slots[SLOT_COUNT]; /* by address: index + 1 */
	unsigned visit;
};

insn_decoder *flow_decoder(const struct elf_file *elf)
{
	switch (elf_file_machine(elf)) {
	case EM_X86_64:
		return insn_decode_x86_64;
	case EM_AARCH64:
		return insn_decode_arm64;
	default:
		return NULL;
	}
}

static bool decode(const struct elf_file *elf, uint64_t address, struct insn *ret)
{
	struct elf_bytes code = elf_file_code(elf, address);
	insn_decoder *decoder = flow_decoder(elf);

	return decoder && code.size && decoder(code.data, code.size, address, ret);
}

static struct flow_point point_at(const struct insn *insn, uint32_t stack_used)
{
	return (struct flow_point){insn->address, stack_used, insn->emulated};
}

int flow_find_entry(const struct elf_file *elf, uint64_t function, bool with_arguments,
		    struct flow_point *ret)
{
	uint32_t stack_used = 0;
	struct insn insn;

	if (!decode(elf, function, &insn))
		return -ENOEXEC;
	*ret = point_at(&insn, 0);
	for (int i = 0; i < MAX_STRAIGHT_LINE && !insn.emulated; i++) {
		stack_used += insn.stack_growth;
		if (!(with_arguments ? insn.keeps_arguments : insn.stack_known) ||
		    !decode(elf, insn.address + insn.size, &insn))
			return 0;
	}
	if (insn.emulated)
		*ret = point_at(&insn, stack_used);
	return 0;
}

int flow_find_saved_floats(const struct elf_file *elf, uint64_t function, struct flow_point *point,
			   struct float_plan *plan)
{
	struct insn insn = {.address = function};
	bool intact = true;

	*plan = (struct float_plan){0};
	for (int i = 0; i < MAX_PROLOGUE && insn.flow == FLOW_NEXT &&
			decode(elf, insn.address + insn.size, &insn);
	     i++) {
		uint8_t bit = (uint8_t)(1U << insn.float_save.number);

		if ((insn.changes_sp && (plan->saved & ~plan->from_frame_pointer)) ||
		    (insn.changes_frame_pointer && plan->from_frame_pointer))
			return -ENOEXEC;
		intact &= insn.float_save.happens || !insn.uses_floats;
		if (!intact || !insn.float_save.happens ||
		    insn.float_save.offset != (int16_t)insn.float_save.offset)
			continue;
		plan->saved |= bit;
		plan->from_frame_pointer |= insn.float_save.from_frame_pointer ? bit : 0;
		plan->offsets[insn.float_save.number] = (int16_t)insn.float_save.offset;
	}
	*point = point_at(&insn, 0);
	return plan->saved && insn.flow == FLOW_BRANCH ? 0 : -ENOEXEC;
}

int flow_find_after_call(const struct elf_file *elf, uint64_t address, struct flow_point *ret)
{
	struct insn insn = {0};
	uint64_t at, end;

	if (!elf_file_code_range(elf, address, &at, &end))
		return -ENOEXEC;
	for (int i = 0; i < MAX_INSNS && at < address && decode(elf, at, &insn); i++)
		at += insn.size;
	if (at != address || insn.flow != FLOW_CALL)
		return -ENOEXEC;

	for (int i = 0; i < MAX_STRAIGHT_LINE && at < end && decode(elf, at, &insn); i++) {
		if (insn.emulated) {
			*ret = point_at(&insn, 0);
			return 0;
		}
		if (insn.flow != FLOW_NEXT)
			break;
		at += insn.size;
	}
	return -ENOEXEC;
}

/* Returns the index of the node at `address`, decoding it if it is new; NONE if that fails. */
static int node_at(struct graph *graph, uint64_t address, uint64_t range_end, int from)
{
	size_t slot = address % SLOT_COUNT;

	for (; graph->slots[slot]; slot = (slot + 1) % SLOT_COUNT) {
		if (graph->nodes.items[graph->slots[slot] - 1].insn.address == address)
			return graph->slots[slot] - 1;
	}

	struct node node = {
		.range_end = range_end, .successors = {NONE, NONE}, .reached_from = from};

	if (graph->nodes.count == MAX_INSNS || !decode(graph->elf, address, &node.insn))
		return NONE;
	vec_push(&graph->nodes, node);
	graph->slots[slot] = (uint16_t)graph->nodes.count;
	return (int)graph->nodes.count - 1;
}

static int node_at_target(struct graph *graph, uint64_t address, int from)
{
	uint64_t start, end;

	return elf_file_code_range(graph->elf, address, &start, &end)
		       ? node_at(graph, address, end, from)
		       : NONE;
}

/*
 * The stack protector's failure call never returns. Taking it for a call that does would invent
 * a path into whatever code follows it, which often leads back to the protector's own branch.
 */
static bool is_canary_failure(const struct graph *graph, const struct node *node)
{
	if (node->insn.flow != FLOW_CALL || node->reached_from == NONE)
		return false;

	const struct node *branch = &graph->nodes.items[node->reached_from];

	return branch->insn.flow == FLOW_BRANCH && branch->reached_from != NONE &&
	       graph->nodes.items[branch->reached_from].insn.reads_canary;
}

static bool build(struct graph *graph, uint64_t function)
{
	if (node_at_target(graph, function, NONE) == NONE)
		return false;
	for (int i = 0; i < (int)graph->nodes.count; i++) {
		struct node node = graph->nodes.items[i];
		enum insn_flow flow = node.insn.flow;
		uint64_t next = node.insn.address + node.insn.size;

		if (flow == FLOW_UNKNOWN)
			return false;
		if (flow == FLOW_BRANCH || flow == FLOW_JUMP) {
			node.successors[0] = node_at_target(graph, node.insn.target, i);
			if (node.successors[0] == NONE)
				return false;
		}
		if ((flow == FLOW_NEXT || flow == FLOW_CALL || flow == FLOW_BRANCH) &&
		    next < node.range_end && !is_canary_failure(graph, &node)) {
			node.successors[1] = node_at(graph, next, node.range_end, i);
			if (node.successors[1] == NONE)
				return false;
		}
		graph->nodes.items[i] = node;
	}
	return true;
}

/* Whether a path of one edge or more leads from `from` to `to` without entering `avoided`. */
static bool leads_to(struct graph *graph, int from, int to, int avoided, bool through_calls)
{
	graph->visit++;
	graph->pending.count = 0;
	vec_push(&graph->pending, from);
	while (graph->pending.count) {
		struct node *node =
			&graph->nodes.items[graph->pending.items[--graph->pending.count]];

		if (node->insn.flow == FLOW_CALL && !through_calls)
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(node->successors); i++) {
			int next = node->successors[i];

			if (next == to)
				return true;
			if (next == NONE || next == avoided ||
			    graph->nodes.items[next].visit == graph->visit)
				continue;
			graph->nodes.items[next].visit = graph->visit;
			vec_push(&graph->pending, next);
		}
	}
	return false;
}

static bool has_call_between(struct graph *graph, int from, int to)
{
	for (int i = 0; i < (int)graph->nodes.count; i++) {
		if (graph->nodes.items[i].insn.flow == FLOW_CALL &&
		    leads_to(graph, from, i, NONE, true) && leads_to(graph, i, to, NONE, true))
			return true;
	}
	return false;
}

/* What every path to a node passes lies on any one path to it, so one path is searched. */
static int cheap_exit_for(struct graph *graph, int ret, enum flow_exit_kind kind)
{
	int tried = 0;

	for (int at = ret; at > 0 && tried < MAX_CANDIDATES;
	     at = graph->nodes.items[at].reached_from) {
		if (!graph->nodes.items[at].insn.emulated)
			continue;
		if (at == ret)
			return ret;
		tried++;
		if (leads_to(graph, 0, ret, at, true))
			continue;
		if (!leads_to(graph, at, ret, NONE, kind == EXIT_LATE) ||
		    (kind == EXIT_LAST_COUNTS &&
		     (!has_call_between(graph, 0, at) || has_call_between(graph, at, ret))))
			break;
		if (!leads_to(graph, at, at, NONE, true))
			return at;
	}
	return ret;
}

static bool exclude_each_other(struct graph *graph, const int *exits, int count)
{
	for (int i = 0; i < count; i++) {
		for (int j = 0; j < count; j++) {
			if (i != j && leads_to(graph, exits[i], exits[j], NONE, true))
				return false;
		}
	}
	return true;
}

static int choose_exits(struct graph *graph, enum flow_exit_kind kind, struct flow_point *ret)
{
	int returns[FLOW_MAX_EXITS], cheap[FLOW_MAX_EXITS], return_count = 0, cheap_count = 0;

	for (int i = 0; i < (int)graph->nodes.count; i++) {
		if (graph->nodes.items[i].insn.flow != FLOW_RETURN)
			continue;
		if (return_count == FLOW_MAX_EXITS)
			return -ENOEXEC;
		returns[return_count++] = i;

		int chosen = kind == EXIT_RETURNS ? i : cheap_exit_for(graph, i, kind), known = 0;

		while (known < cheap_count && cheap[known] != chosen)
			known++;
		if (known == cheap_count)
			cheap[cheap_count++] = chosen;
	}

	bool use_cheap = kind == EXIT_LAST_COUNTS || exclude_each_other(graph, cheap, cheap_count);
	int count = use_cheap ? cheap_count : return_count;

	for (int i = 0; i < count; i++)
		ret[i] = point_at(&graph->nodes.items[use_cheap ? cheap[i] : returns[i]].insn, 0);
	return count ? count : -ENOEXEC;
}

/* The entry's straight line comes first among the nodes, in order. */
static void move_to_branch(struct graph *graph, bool with_arguments, struct flow_point *entry,
			   const struct flow_point *exits, int exit_count)
{
	const struct node *nodes = graph->nodes.items;
	uint32_t stack_used = 0;
	int at = 0;

	for (; nodes[at].insn.flow == FLOW_NEXT; at++) {
		const struct insn *insn = &nodes[at].insn;

		if (!(with_arguments ? insn->keeps_arguments : insn->stack_known) ||
		    nodes[at].successors[1] != at + 1 ||
		    (insn->emulated && !insn->stack_growth)) /* as cheap as a branch */
			return;
		stack_used += insn->stack_growth;
	}

	const struct insn *branch = &nodes[at].insn;

	for (int i = 0; i < exit_count; i++) {
		if (exits[i].address >= nodes[0].insn.address &&
		    exits[i].address <= branch->address)
			return;
	}
	if (branch->flow == FLOW_BRANCH && branch->emulated && !leads_to(graph, at, at, NONE, true))
		*entry = point_at(branch, stack_used);
}

static void graph_free(struct graph **graph)
{
	vec_free(&(*graph)->nodes);
	vec_free(&(*graph)->pending);
	free(*graph);
}

static struct graph *graph_create(const struct elf_file *elf)
{
	struct graph *graph = xcalloc(1, sizeof(*graph));

	graph->elf = elf;
	return graph;
}

int flow_find_exits(const struct elf_file *elf, uint64_t function, enum flow_exit_kind kind,
		    struct flow_point ret[FLOW_MAX_EXITS])
{
	cleanup(graph_free) struct graph *graph = graph_create(elf);

	return build(graph, function) ? choose_exits(graph, kind, ret) : -ENOEXEC;
}

int flow_find_busy(const struct elf_file *elf, uint64_t function, bool with_arguments,
		   struct flow_point *entry, struct flow_point *exits)
{
	cleanup(graph_free) struct graph *graph = graph_create(elf);

	if (flow_find_entry(elf, function, with_arguments, entry))
		return -ENOEXEC;
	if (!build(graph, function))
		return exits ? -ENOEXEC : 0;

	int count = exits ? choose_exits(graph, EXIT_AFTER_CALLS, exits) : 0;

	move_to_branch(graph, with_arguments, entry, exits, count);
	return count;
}

int flow_survey(const struct elf_file *elf, uint64_t function, flow_addresses *callees)
{
	cleanup(graph_free) struct graph *graph = graph_create(elf);
	bool is_whole = build(graph, function);
	uint64_t start, end;
	int count = 0;

	vec_for_each (node, &graph->nodes) {
		const struct insn *insn = &node->insn;

		if (node->range_end != graph->nodes.items[0].range_end)
			continue;
		count++;
		if ((insn->flow == FLOW_CALL || insn->flow == FLOW_JUMP) && insn->emulated &&
		    elf_file_code_range(elf, insn->target, &start, &end) && start == insn->target)
			vec_push(callees, insn->target);
	}
	return is_whole ? count : -ENOEXEC;
}
