#include "capture/agent/loading.h"

#include <errno.h>

#include "base/clock.h"
#include "base/log.h"
#include "capture/agent/image.h"
#include "capture/inject/injector.h"

#define NOT_GLIBC "the trainer does not use glibc"

void agent_loading_deinit(struct agent_loading *loading)
{
	child_stop(&loading->child);
	if (loading->libc.path)
		library_close(&loading->libc);
	if (loading->libdl.path)
		library_close(&loading->libdl);
}

static int fail(char **reason, const char *text)
{
	*reason = xstrdup(text);
	return -ECANCELED;
}

/* Before glibc 2.34, the files have the release in their names. */
static int search_library(struct agent_loading *loading, struct library *library, const char *stem,
			  char **reason)
{
	cleanup_free char *name = xasprintf("%s.so", stem), *old_name = xasprintf("%s-2.", stem);

	if (process_open_library(loading->process, name, library) &&
	    process_open_library(loading->process, old_name, library))
		return fail(reason, NOT_GLIBC);
	if (site_finder_start(&loading->child, library, (struct site_query){.kind = QUERY_LIBC}))
		return fail(reason, "its libc could not be searched");
	loading->stage = library == &loading->libc ? LOADING_LIBC : LOADING_LIBDL;
	return -EAGAIN;
}

static int start_injector(struct agent_loading *loading, char **reason)
{
	log_notice(
		"pid %d: loading the agent with ptrace; it stays in the trainer, idle after this "
		"recording",
		loading->process->pid);
	if (injector_start(&loading->child,
			   &(struct injection){
				   .process = loading->process,
				   .safe_code = loading->torch,
				   .libc = &loading->libc,
				   .dlopen = loading->dlopen,
				   .syscall = loading->syscall,
				   .name = AGENT_CODE_NAME,
				   .image = AGENT_IMAGE,
				   .image_size = (size_t)(AGENT_IMAGE_END - AGENT_IMAGE),
				   .timeout_ns = loading->timeout_ns,
			   }))
		return fail(reason, "the process that loads it could not start");
	loading->stage = LOADING_INJECTOR;
	return -EAGAIN;
}

static int collect_functions(struct agent_loading *loading, char **reason)
{
	bool is_libc = loading->stage == LOADING_LIBC;
	const struct library *library = is_libc ? &loading->libc : &loading->libdl;
	cleanup(sites_free) struct sites found = {0};
	int error = site_finder_finish(&loading->child, false, &found);

	if (error)
		return error == -EAGAIN ? error : fail(reason, "its libc could not be searched");
	if (is_libc && sites_landmark(&found, library, LANDMARK_GLIBC))
		loading->syscall = sites_landmark(&found, library, LANDMARK_SYSCALL);
	loading->dlopen = sites_landmark(&found, library, LANDMARK_DLOPEN);
	if (loading->syscall && loading->dlopen)
		return start_injector(loading, reason);
	return loading->syscall && is_libc
		       ? search_library(loading, &loading->libdl, "libdl", reason)
		       : fail(reason, NOT_GLIBC);
}

/* An agent was vetted against the filters that the trainer had when it was loaded. */
static int open_link(const struct agent_loading *loading, struct agent_link *link, char **reason)
{
	const struct process *process = loading->process;
	int error = agent_link_open(link, process);

	if (error == -ENOENT)
		return error;
	if (error)
		return fail(reason,
			    error == -EBUSY ? "another profbpf is using it" : strerror(-error));

	long filters = process_thread_status(process, process->pid, "Seccomp_filters");
	uint32_t vetted = filters < 0 ? 1 : (uint32_t)filters + 1;
	struct agent_control *control = &link->memory->control;

	if (control->vetted_filters && control->vetted_filters != vetted) {
		agent_link_close(link);
		return fail(reason, "the trainer has added a seccomp filter since it was loaded");
	}
	control->vetted_filters = vetted;
	return 0;
}

static int begin(struct agent_loading *loading, struct agent_link *link, char **reason)
{
	int error = open_link(loading, link, reason);

	if (!error)
		log_info("pid %d: using the agent that is loaded already", loading->process->pid);
	return error == -ENOENT ? search_library(loading, &loading->libc, "libc", reason) : error;
}

static int await_start(const struct agent_loading *loading, struct agent_link *link, char **reason)
{
	int error = open_link(loading, link, reason);

	if (error != -ENOENT)
		return error;
	return clock_now_ns() < loading->deadline_ns
		       ? -EAGAIN
		       : fail(reason,
			      "it did not start: the trainer may not load code from memory, "
			      "or is at its limit of threads, files or memory");
}

int agent_loading_poll(struct agent_loading *loading, struct agent_link *link, char **reason)
{
	if (loading->stage == LOADING_NOT_BEGUN)
		return begin(loading, link, reason);
	if (loading->stage < LOADING_INJECTOR)
		return collect_functions(loading, reason);
	if (loading->stage == LOADING_INJECTOR) {
		int error = injector_finish(&loading->child, reason);

		if (error)
			return error;
		loading->stage = LOADING_START;
		loading->deadline_ns = clock_now_ns() + loading->timeout_ns;
	}
	return await_start(loading, link, reason);
}
