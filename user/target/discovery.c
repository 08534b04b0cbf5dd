#include "target/discovery.h"

#include <errno.h>

#include "base/log.h"

#define MAX_SEARCHED 64

pid_t discovery_find_below(const struct process *parent)
{
	pid_list queue = {0};
	pid_t found = 0;

	process_list_children(parent, &queue);
	for (size_t i = 0; i < queue.count && i < MAX_SEARCHED && !found; i++) {
		cleanup(process_close) struct process process;

		if (process_open(&process, queue.items[i]))
			continue;
		if (process_has_library(&process, LIBTORCH) > 0)
			found = process.pid;
		else
			process_list_children(&process, &queue);
	}
	vec_free(&queue);
	return found;
}

pid_t discovery_find_trainer(pid_t pid)
{
	cleanup(process_close) struct process process;

	if (process_open(&process, pid))
		return 0;
	return process_has_library(&process, LIBTORCH) > 0 ? pid : discovery_find_below(&process);
}

int discovery_require_torch(const struct process *process)
{
	int loaded = process_has_library(process, LIBTORCH);

	if (loaded)
		return loaded < 0 ? process_report(process->pid, loaded) : 0;

	pid_t trainer = discovery_find_below(process);

	if (trainer)
		return log_error(
			-ENOENT,
			"pid %d (%s) is not a torch process, but it started one; use --pid %d",
			process->pid, process->name, trainer);
	return log_error(-ENOENT,
			 "pid %d (%s) is not a torch process (yet): it has not loaded " LIBTORCH
			 "; check the pid, or try again once it has imported torch",
			 process->pid, process->name);
}
