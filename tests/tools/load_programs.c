/* Loads the BPF programs in every combination that profbpf uses, and prints each that passes. */
#include "base/log.h"
#include "capture/programs.h"

static const struct {
	const char *name;
	struct content content;
} CHOICES[] = {
	{"plain", {0}},
	{"shapes", {.record_shapes = true}},
	{"all", {.record_shapes = true, .profile_memory = true, .with_stack = true}},
	{"watch", {.only_steps = true, .without_gpu = true}},
};

int main(void)
{
	enum uprobe_method method = UPROBES_AUTO;

	log_set_level(LOG_DEBUG);
	if (kernel_prepare(&method))
		return 1;
	for (size_t i = 0; i < ARRAY_SIZE(CHOICES); i++) {
		struct program_options options = {
			.method = method, .content = CHOICES[i].content, .watches_function = true};
		cleanup(programs_unload) struct programs *programs = NULL;

		if (programs_load(getpid(), &options, &programs) ||
		    (!options.content.only_steps && programs_follow_scheduler(programs, true)))
			return 1;
		puts(CHOICES[i].name);
	}
	return 0;
}
