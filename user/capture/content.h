#pragma once

#include <stdbool.h>

/* What to record besides spans, named as torch.profiler names it. */
struct content {
	bool record_shapes, with_flops, profile_memory, with_stack, with_modules;
	bool without_operators, without_gpu; /* as --activities leaves them out */
	bool with_hooks; /* Lightning's, which come with stacks and modules anyway */
	bool without_workers, all_workers;
	bool only_used_operators, all_operators;
	bool only_steps;	/* for a watch: labels and backward, and nothing else */
	bool sizes_collectives; /* gloo's, even without shapes */
};

/* With what its options imply, and with torch.profiler's five if `all`. */
static inline struct content content_completed(struct content content, bool all)
{
	content.with_flops |= all;
	content.record_shapes |= content.with_flops;
	content.profile_memory |= all;
	content.with_stack |= all;
	content.with_modules |= all;
	return content;
}

static inline bool content_needs_python(const struct content *content)
{
	return content->with_stack || content->with_modules || content->with_hooks;
}

static inline bool content_needs_tensors(const struct content *content)
{
	return content->record_shapes || content->sizes_collectives;
}
