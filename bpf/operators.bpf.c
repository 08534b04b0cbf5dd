// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The hot path: every entry and exit of an operator, and the autograd nodes between them. */
#include "details.h"

#define MAX_OPERATOR_SITES 65536

/* By the low half of the site's address. Filled only for on_operator_in_detail. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_OPERATOR_SITES);
	__type(key, __u32);
	__type(value, struct site_plan);
} plans SEC(".maps");

#define LARGEST_NODE 768

/* By vtable. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1024);
	__type(key, __u64);
	__type(value, __u32);
} python_objects SEC(".maps");

static __always_inline void fill_hit(struct rec_operator *hit, __u64 address, __u64 sp)
{
	hit->site = (__u32)address;
	hit->sp = sp;
}

static __always_inline void send_hit(const struct registers *regs, __u64 address)
{
	struct rec_operator *record = reserve_bulk(sizeof(*record), REC_OPERATOR);

	if (!record)
		return;
	fill_hit(record, address, STACK_POINTER(regs));
	submit(record);
}

static __always_inline __u64 type_of(__u64 object)
{
	return peek(object + OBJECT_TYPE);
}

/* Where nodes of this class point to their Python object, if they have one; 0 otherwise. */
static __always_inline __u32 python_object_offset(__u64 node, __u64 vtable)
{
	const __u32 *known = bpf_map_lookup_elem(&python_objects, &vtable);
	__u32 found = 0;

	if (known)
		return *known;
	for (__u32 offset = 8; offset < LARGEST_NODE && !found; offset += 8) {
		if (peek(peek(type_of(peek(node + offset)) + TYPE_BASE) + TYPE_BASE) ==
		    settings.function_type)
			found = offset;
	}
	bpf_map_update_elem(&python_objects, &vtable, &found, BPF_ANY);
	return found;
}

/*
 * A node's first member is its sequence number. Before it lie the vtable and either a reference
 * count or, where nodes are shared_ptrs, a weak pointer to the node itself.
 */
__noinline int send_node(__u64 address, __u64 sp, __u64 node, bool by_name)
{
	__u64 words[4];

	if (bpf_probe_read_user(words, sizeof(words), (const void *)node))
		report_failed_read();

	__u32 object_offset =
		by_name && settings.function_type ? python_object_offset(node, words[0]) : 0;
	struct rec_node *record = reserve_bulk(sizeof(*record), REC_NODE);

	if (!record)
		return 0;
	fill_hit(&record->hit, address, sp);
	record->node = node;
	record->vtable = words[0];
	record->python_type = object_offset ? type_of(peek(node + object_offset)) : 0;
	record->sequence = words[1] == node ? words[3] : words[2];
	submit(record);
	return 0;
}

static __always_inline bool is_node_link(__u64 address)
{
	return address == settings.node_links[0] || address == settings.node_links[1];
}

/* Returns whether the site was one of autograd's. */
static __always_inline bool send_if_node(const struct registers *regs, __u64 address)
{
	__u64 node;

	if (address == settings.node_enter) {
		send_node(address, STACK_POINTER(regs), THIRD_ARGUMENT(regs), true);
		return true;
	}
	if (!is_node_link(address))
		return false;
	/* An Edge, which is empty when a tensor is detached. */
	if (!bpf_probe_read_user(&node, sizeof(node), (const void *)SECOND_ARGUMENT(regs)) && node)
		send_node(address, STACK_POINTER(regs), node, false);
	return true;
}

/* The loader knows from the address which operator it is, and whether it begins or ends. */
SEC("?uprobe")
int on_operator(struct registers *regs)
{
	__u64 address = site_address(regs);

	if (!send_if_node(regs, address))
		send_hit(regs, address);
	return 0;
}

/* Returns whether a top-level operator begins. */
static __always_inline bool track_top_level(struct thread_state *thread,
					    const struct site_plan *plan, __u64 sp)
{
	if (plan->role == SITE_OPERATOR_ENTER && (!thread->top_depth || sp >= thread->top_sp)) {
		thread->top_name = plan->name;
		thread->top_depth = 1;
		thread->top_sp = sp;
		return true;
	}
	if (thread->top_depth && plan->name == thread->top_name)
		thread->top_depth += plan->role == SITE_OPERATOR_ENTER ? 1 : -1;
	return false;
}

static __always_inline void send_call(const struct registers *regs, __u64 address,
				      const struct call_plan *plan, __u64 sp)
{
	struct scratch *scratch = scratch_claim();
	__u64 stack_words = plan->stack_words;

	if (!scratch) {
		count_loss();
		return;
	}
	copy_argument_registers(scratch->arguments, regs);
	keep_in_register(stack_words);
	if (stack_words && stack_words <= MAX_STACK_WORDS)
		scratch_read(scratch, scratch->arguments + REGISTER_WORDS, stack_words * 8,
			     sp + STACK_ARGUMENTS_OFFSET);
	for (int i = 0; i < MAX_ARGUMENTS && i < plan->count; i++)
		put_argument(scratch, &plan->arguments[i]);
	if (scratch->used > MAX_INPUT_WORDS)
		scratch->failed = true;
	fill_hit(&scratch->call.hit, address, STACK_POINTER(regs));
	scratch_send(scratch,
		     sizeof(struct rec_operator) + (scratch->failed ? 0 : scratch->used * 8ULL),
		     REC_OPERATOR);
}

static __always_inline int send_floats(const struct registers *regs, const struct float_plan *plan)
{
	struct rec_floats *record = reserve_bulk(sizeof(*record), REC_FLOATS);
	__u64 sp = STACK_POINTER(regs), frame_pointer = FRAME_POINTER(regs);

	if (!record)
		return 0;
	keep_in_register(sp);
	keep_in_register(frame_pointer);
	record->saved = 0;
	for (int i = 0; i < FLOAT_REGISTERS; i++) {
		__u64 address =
			(plan->from_frame_pointer >> i & 1 ? frame_pointer : sp) + plan->offsets[i];

		if ((plan->saved >> i & 1) &&
		    !bpf_probe_read_user(&record->registers[i], sizeof(__u64),
					 (const void *)address))
			record->saved |= 1U << i;
	}
	submit(record);
	return 0;
}

SEC("?uprobe")
int on_operator_in_detail(struct registers *regs)
{
	struct thread_state *thread = settings.with_stacks ? this_thread() : NULL;
	__u64 address = site_address(regs);
	__u32 site = (__u32)address;

	/* A Python Function's node is made outside any operator, so its module needs a stack too.
	 */
	if (thread &&
	    (address == settings.node_enter || (is_node_link(address) && !thread->top_depth))) {
		thread->leading = true;
		send_stack(thread, STACK_MARKER);
	}

	bool is_node = send_if_node(regs, address);

	if (thread)
		thread->leading = false;
	if (is_node)
		return 0;

	const struct site_plan *plan = bpf_map_lookup_elem(&plans, &site);
	__u64 sp = STACK_POINTER(regs) + (plan ? plan->stack_used : 0);

	if (plan && plan->role == SITE_OPERATOR_FLOATS)
		return send_floats(regs, &plan->floats);
	if (plan && thread && track_top_level(thread, plan, sp))
		send_stack(thread, STACK_OPERATOR);
	if (plan && plan->call.known && settings.tensors.undefined)
		send_call(regs, address, &plan->call, sp);
	else
		send_hit(regs, address);
	return 0;
}
