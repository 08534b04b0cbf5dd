// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The probes that stay in place between windows: labels, backward, a DataLoader's seed, gloo and
 * C++ handlers. One program serves them all, so that few links need opening and closing.
 *
 * A label is known by the address of its object, which does not exist yet where its name is at
 * hand. So the entry only takes a note, and the record is written by whichever of the
 * constructor and the entry's late site the thread comes to first (user/capture/label_exit.h).
 */
#include "agent_records.h"
#include "details.h"

#define SHORT_LABEL_BYTES 96
#define OLD_STRING_LENGTH_OFFSET (-24)
#define LARGEST_FRAME 4096
#define FETCH_LABEL 0x746172656d756e65 /* "enumerat" */
#define MAX_COLLECTIVE_TENSORS 16
#define CALLS_PER_TRIAL 16

const volatile bool sizes_collectives;

struct marker_site marker_sites[MAX_MARKER_SITES];

static __always_inline void *reserve(__u16 size, __u16 kind, __u32 role)
{
	__u64 time_ns = bpf_ktime_get_ns();
	struct rec_marker *record = claim(size, ring_capacity);

	if (!record) {
		__sync_fetch_and_add(&counters.lost_markers, 1);
		count_loss();
		return NULL;
	}
	record->lost = counters.lost;
	record->lost_markers = counters.lost_markers;
	record->role = role;
	record->agent_dropped = settings.agent_dropped ? peek(settings.agent_dropped) : 0;
	fill_header(&record->header, size, kind, time_ns);
	return record;
}

__noinline int emit(__u32 role, __u64 sp, __u64 object, __u64 caller)
{
	bool ends_label = role == SITE_LABEL_END || role == SITE_LABEL_RELEASE;
	struct thread_state *thread =
		ends_label || role == SITE_BACKWARD_ENTER ? this_thread() : NULL;
	__u32 outcome = ends_label && thread && thread->plain_label != object
				? fetch_outcome(thread)
				: FETCH_UNKNOWN;

	if (thread)
		thread->has_marked = true;

	/* Checked at once: Linux 6.1 takes a second test of it for one that may fail. */
	struct rec_marker *record = reserve(sizeof(*record), REC_MARKER, role);

	if (!record)
		return 0;
	record->sp = sp;
	record->object = object;
	record->caller = caller;
	record->outcome = outcome;
	submit(record);
	return 0;
}

static bool read_word(__u64 *word, __u64 address)
{
	if (!bpf_probe_read_user(word, sizeof(*word), (const void *)address))
		return true;
	report_failed_read();
	return false;
}

static __always_inline void emit_label(__u32 role, __u64 object, __u64 text, __u64 length,
				       __u16 room)
{
	struct rec_label *record = reserve(sizeof(struct rec_marker) + room, REC_LABEL, role);

	if (!record)
		return;
	record->marker.object = object;
	record->marker.name_length = length < LABEL_UNREADABLE ? length : LABEL_UNREADABLE - 1;

	__u64 size = length;

	keep_in_register(size);
	if (size > room)
		size = room;

	bool failed = !text || bpf_probe_read_user(record->name, size, (const void *)text);

	if (failed)
		record->marker.name_length = LABEL_UNREADABLE;
	submit(record);
	if (failed && text)
		report_failed_read();
}

__noinline int announce(struct thread_state *thread, __u32 role, __u64 object)
{
	if (!thread)
		return 0;

	struct entering_label *label = &thread->entering;
	__u64 string[2] = {0}; /* its text and, in the new ABI, its length */

	label->announced = true;
	if (bpf_probe_read_user(string, label->old_abi ? 8 : 16, (const void *)label->name))
		report_failed_read();

	__u64 text = string[0], length = string[1];

	if (text && label->old_abi && !read_word(&length, text + OLD_STRING_LENGTH_OFFSET))
		text = 0;

	bool is_fetch = text && peek(text) == FETCH_LABEL;

	thread->plain_label = is_fetch ? 0 : object;
	if (is_fetch)
		send_stack(thread, STACK_SITE);
	if (length <= SHORT_LABEL_BYTES)
		emit_label(role, object, text, length, SHORT_LABEL_BYTES);
	else
		emit_label(role, object, text, length, LABEL_MAX_BYTES);
	return 0;
}

static void on_label_enter(const struct registers *regs, bool old_abi)
{
	struct thread_state *thread = this_thread();

	if (!thread) {
		__sync_fetch_and_add(&counters.lost_markers, 1);
		count_loss();
		return;
	}
	thread->entering = (struct entering_label){
		.name = FIRST_ARGUMENT_AFTER_SLOT(regs),
		.result_slot = RESULT_SLOT(regs),
		.old_abi = old_abi,
	};
}

static void on_label_construct(__u64 object)
{
	struct thread_state *thread = this_thread();

	if (thread && thread->entering.name && !thread->entering.announced)
		announce(thread, SITE_LABEL_CONSTRUCT, object);
}

static void on_label_held(void)
{
	struct thread_state *thread = this_thread();
	__u64 object;

	if (!thread || !thread->entering.name)
		return;
	if (read_word(&object, thread->entering.result_slot)) {
		if (thread->entering.announced)
			emit(SITE_LABEL_HELD, 0, object, 0);
		else
			announce(thread, SITE_LABEL_HELD, object);
	}
	thread->entering.name = 0;
}

/* The pointer is on its way to its destructor: by value, or by its address in this frame. */
static void on_label_release(__u64 sp, __u64 argument)
{
	__u64 object = argument;

	if (argument - sp >= LARGEST_FRAME || read_word(&object, argument))
		emit(SITE_LABEL_RELEASE, sp, object, 0);
}

/* The inputs are an optional vector of tensors: its beginning, its end and its capacity. */
__noinline int send_collective(struct scratch *scratch)
{
	const struct argument_plan tensor = {ARGUMENT_TENSOR, 0, 8, 0, NO_FLAG, 0};

	if (!scratch)
		return 0;

	__u64 *title = &scratch->arguments[settings.gloo_arguments & GLOO_TITLE_WORD];
	bool flag_first = settings.gloo_arguments & GLOO_FLAG_FIRST;
	__u64 inputs = title[1] + (flag_first ? 8 : 0), flag = title[1] + (flag_first ? 0 : 24);
	__u64 first = peek(inputs), end = (__u8)peek(flag) ? peek(inputs + 8) : first;

	__u32 number = settings.gloo_arguments >> GLOO_NUMBER_SHIFT & GLOO_TITLE_WORD;

	scratch->call.hit.site = number ? (__u32)scratch->arguments[number] : 0;
	scratch->call.hit.sp = scratch->arguments[0];
	scratch->call.words[0] = 0;
	bpf_probe_read_user_str(scratch->call.words, COLLECTIVE_TITLE_BYTES, (const void *)*title);
	scratch->used = COLLECTIVE_TITLE_BYTES / 8;
	if (sizes_collectives && settings.tensors.undefined &&
	    end - first <= 8UL * MAX_COLLECTIVE_TENSORS) {
		for (__u64 i = 0; i < MAX_COLLECTIVE_TENSORS && first + 8 * i < end; i++) {
			scratch->arguments[0] = first + 8 * i;
			put_argument(scratch, &tensor);
		}
	}
	if (scratch->failed || scratch->used > MAX_INPUT_WORDS)
		scratch->used = COLLECTIVE_TITLE_BYTES / 8;
	scratch_send(scratch, sizeof(struct rec_operator) + scratch->used * 8ULL, REC_COLLECTIVE);
	return 0;
}

static __always_inline void on_gloo_begin(const struct registers *regs, __u64 sp)
{
	struct scratch *scratch = scratch_claim();

	if (!scratch) {
		count_loss();
		return;
	}
	copy_argument_registers(scratch->arguments, regs);
	scratch_read(scratch, scratch->arguments + REGISTER_WORDS, 16, sp + STACK_ARGUMENTS_OFFSET);
	send_collective(scratch);
}

/* Global, or the verifier checks all that follows once for each place where the search may end. */
__noinline __u32 find_site(__u64 address)
{
	__u32 index = 0;

	while (index < MAX_MARKER_SITES && marker_sites[index].address != address)
		index++;
	return index;
}

static __always_inline const struct marker_site *site_at(__u64 address)
{
	__u64 index = find_site(address);

	if (index >= MAX_MARKER_SITES)
		return NULL;
	keep_in_register(index); /* or the remainder goes, and with it Linux 6.1's proof */
	return &marker_sites[index % MAX_MARKER_SITES];
}

static __noinline void handle(const struct registers *regs, const struct marker_site *site)
{
	__u64 sp = STACK_POINTER(regs) + site->stack_used;
	__u32 role = site->role;

	switch (role) {
	case SITE_LABEL_ENTER:
	case SITE_LABEL_ENTER_OLD_ABI:
		on_label_enter(regs, role == SITE_LABEL_ENTER_OLD_ABI);
		break;
	case SITE_LABEL_CONSTRUCT:
		on_label_construct(FIRST_ARGUMENT(regs));
		break;
	case SITE_LABEL_HELD:
		on_label_held();
		break;
	case SITE_LABEL_END:
		emit(role, sp, FIRST_ARGUMENT(regs), return_address(regs, sp));
		break;
	case SITE_LABEL_RELEASE:
		on_label_release(sp, FIRST_ARGUMENT(regs));
		break;
	case SITE_SEED:
		send_stack(this_thread(), STACK_SITE);
		emit(role, sp, 0, 0);
		break;
	case SITE_GLOO_BEGIN:
		if (settings.recording)
			on_gloo_begin(regs, sp);
		break;
	case SITE_GLOO_END:
		if (settings.recording)
			emit(role, sp, FIRST_ARGUMENT(regs), 0);
		break;
	case SITE_AGENT:
		if ((__u32)FIRST_ARGUMENT(regs) == AGENT_CALL_CHUNK)
			emit(role, sp, SECOND_ARGUMENT(regs), 0);
		break;
	default:
		emit(role, sp, 0, 0);
	}
}

SEC("?uprobe")
int on_marker(struct registers *regs)
{
	const struct marker_site *site = site_at(PROBE_ADDRESS(regs));

	if (only_steps)
		__sync_fetch_and_add(&counters.hits, 1);
	if (site)
		handle(regs, site);
	return 0;
}

/* For a watchpoint. The context begins with the registers. */
SEC("?perf_event")
int on_function(const struct registers *regs)
{
	emit(SITE_FUNCTION, 0, 0, PROBE_ADDRESS(regs));
	return 0;
}

static __always_inline int send_stack_for_agent(struct thread_state *thread, __u32 call, __u64 busy)
{
	thread->agent_busy = busy;
	if (settings.recording)
		return send_stack(thread,
				  call == AGENT_CALL_OPERATOR ? STACK_OPERATOR : STACK_MARKER);
	if (!settings.python.module_call && ++thread->agent_calls % CALLS_PER_TRIAL == 0)
		send_stack(thread, STACK_TRIAL);
	return 0;
}

/* A stack just outside each end of a span shows which Python calls lie around the whole of it. */
SEC("?uprobe")
int on_marker_with_stacks(struct registers *regs)
{
	const struct marker_site *site = site_at(PROBE_ADDRESS(regs));

	if (!site)
		return 0;

	__u32 role = site->role, call = FIRST_ARGUMENT(regs);
	struct thread_state *thread =
		settings.recording || role == SITE_AGENT ? this_thread() : NULL;
	bool label_enters = role == SITE_LABEL_ENTER || role == SITE_LABEL_ENTER_OLD_ABI;

	if (role == SITE_AGENT && call != AGENT_CALL_CHUNK && thread)
		return send_stack_for_agent(thread, call, SECOND_ARGUMENT(regs));
	if (thread && (label_enters || role == SITE_BACKWARD_ENTER)) {
		thread->leading = true;
		send_stack(thread, STACK_MARKER);
	}
	handle(regs, site);
	if (thread && role != SITE_AGENT)
		thread->leading = label_enters; /* its record comes at a later site */
	if (role == SITE_LABEL_END || role == SITE_LABEL_RELEASE || role == SITE_BACKWARD_EXIT)
		send_stack(thread, STACK_MARKER);
	if (role == SITE_CATCH && thread &&
	    STACK_POINTER(regs) + site->stack_used >= thread->top_sp)
		thread->top_depth = 0;
	return 0;
}
