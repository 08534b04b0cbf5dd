/* `profbpf doctor`: tries what a recording needs. A failed check has said on stderr how to mend it.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/utsname.h>

#include "base/io.h"
#include "base/log.h"
#include "base/text.h"
#include "capture/details.h"
#include "capture/gpu/policy.h"
#include "capture/spool.h"
#include "cli/commands.h"
#include "cli/events.h"
#include "target/discovery.h"
#include "target/site_limits.h"

static void say(const char *verdict, const char *format, ...) PRINTF_LIKE(2);

static void say(const char *verdict, const char *format, ...)
{
	char line[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);

	cleanup_free char *printable = text_printable(line, strlen(line));

	printf("%-8s%s\n", verdict, printable);
	fflush(stdout);
}

static bool check(int error, const char *what)
{
	say(error ? "FAILED" : "ok", "%s", what);
	return !error;
}

static void ignore_record(void *context, const struct rec_header *record)
{
	(void)context;
	(void)record;
}

static struct program_options everything(enum uprobe_method method)
{
	return (struct program_options){.method = method,
					.handler = ignore_record,
					.content = {.record_shapes = true,
						    .with_flops = true,
						    .profile_memory = true,
						    .with_stack = true,
						    .with_modules = true},
					.watches_function = true};
}

static bool check_privileged(enum uprobe_method *method)
{
	cleanup(programs_unload) struct programs *programs = NULL;

	if (!check(kernel_choose_uprobes(method), "a way to place thousands of probes"))
		return false;
	say("note", "probes go through %s", kernel_uprobes_name(*method));

	struct program_options options = everything(*method);

	return check(programs_load(getpid(), &options, &programs), "the BPF programs load");
}

/* These only leave the probes to stand in for the agent. */
static void describe_obstacles_to_agent(void)
{
	cleanup_free char *scope = NULL;

	if (!io_read_file(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", 64, &scope, NULL) &&
	    scope[0] == '3')
		say("note", "no agent can be loaded: kernel.yama.ptrace_scope is 3");
	if (prctl(PR_GET_SECCOMP) > 0)
		say("note",
		    "no agent can be loaded into a trainer that has a seccomp filter: profbpf "
		    "runs under one, and so may not read it");
}

static bool check_machine(enum uprobe_method *method)
{
	struct utsname system = {0};

	uname(&system);
	say("note", "Linux %s on %s", system.release, system.machine);

	bool works = check(kernel_require_btf(), "the kernel has BTF");

	works &= check(kernel_require_uprobes(), "the kernel has uprobes");
	works &= check(spool_check_room(), "the scratch directory can be written");
	describe_obstacles_to_agent();
	if (geteuid() != 0)
		say("untried",
		    "loading BPF programs and placing probes need root; run 'sudo profbpf doctor'");
	else if (works)
		works = check_privileged(method);
	return works;
}

/* Places the markers as a recording would, and never the operator probes. */
static int try_probes(struct probes *probes, struct process *process, enum uprobe_method method,
		      struct events *events)
{
	const struct label_exit unlearned = {0};
	int error = probes_init(
		probes, process,
		&(struct probes_options){.programs = everything(method), .wake = events->wake});

	while (!error && !probes_ready(probes)) {
		events_wait(events, CAPTURE_POLL_MS);
		error = events->interrupts ? log_error(-EINTR, "interrupted")
					   : probes_poll(probes, &unlearned, false);
	}
	return error == -ESRCH ? process_report(process->pid, error) : error;
}

static void describe_sites(struct probes *probes)
{
	cleanup(details_deinit) struct details details = {.content =
								  probes->options.programs.content};
	const struct sites *operators = &probes->found[QUERY_OPERATORS];
	size_t stepped = 0;

	vec_for_each (site, &operators->list)
		stepped += !site->emulated;
	say("note", "%s: %zu operators at %zu sites, %zu of them single-stepped and so slower",
	    probes->libraries[LIBRARY_TORCH].path, operators->operators.list.count,
	    operators->list.count, stepped);
	details_prepare(&details, probes, false);
	if (details.content.with_stack)
		say("note", "stacks can be read from its Python 3.%u", details.stacks.python.minor);
	site_limits_of_markers(probes->found, &details.limits);
	site_limits_of_operators(probes->found, details.content.record_shapes, &details.limits);
	vec_for_each (limit, &details.limits)
		say("note", "not measured: %s", *limit);
}

static void describe_gpu(const struct process *process)
{
	if (process_has_library(process, GPU_DRIVER) <= 0)
		say("note",
		    "it has not loaded CUDA's driver, so there is no GPU timeline to record");
	else if (process_has_library(process, CUPTI_LIBRARY) <= 0)
		say("note", "no GPU timeline: " NO_CUPTI);
	else
		say("untried", "the GPU timeline: it has CUDA's driver and CUPTI, which only a "
			       "recording starts");
}

static bool check_process(pid_t pid, enum uprobe_method method, bool may_probe,
			  struct events *events)
{
	cleanup_free char *loaded = xasprintf("pid %d has loaded torch", pid);
	cleanup(process_close) struct process process;
	int error = process_open(&process, pid);

	if (!check(error ? process_report(pid, error) : discovery_require_torch(&process), loaded))
		return false;
	describe_gpu(&process);
	if (!may_probe) {
		say("untried", "probing pid %d", pid);
		return true;
	}

	cleanup(probes_deinit) struct probes probes;

	if (!check(try_probes(&probes, &process, method, events), "probes reach it"))
		return false;
	describe_sites(&probes);
	return true;
}

/* A launcher means its ranks, as it does for a recording. */
static bool check_trainers(pid_t pid, enum uprobe_method method, bool may_probe,
			   struct events *events)
{
	cleanup(process_close) struct process process;
	cleanup(job_list_free) job_list trainers = {0};
	bool works = true;

	if (!process_open(&process, pid))
		discovery_find_trainers(&process, &trainers);
	if (!trainers.count)
		return check_process(pid, method, may_probe, events);
	vec_for_each (trainer, &trainers)
		works &= check_process(trainer->pid, method, may_probe, events);
	return works;
}

int command_doctor(struct options *options)
{
	cleanup(events_close) struct events events;

	if (events_open(&events, false))
		return EXIT_FAILURE;

	bool machine_works = check_machine(&options->capture.method), works = machine_works;

	vec_for_each (pid, &options->pids)
		works &= check_trainers(*pid, options->capture.method,
					machine_works && geteuid() == 0, &events);
	return works ? EXIT_SUCCESS : EXIT_FAILURE;
}
