#include "fleet/errand.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "analysis/ranks.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/user.h"
#include "output/report_data.h"
#include "output/screen.h"
#include "output/traces.h"

#define LOG_FILE "log.txt"
#define MAX_LOG_BYTES (1U << 20)
#define TRACE_ENDING ".pt.trace.json.gz"

struct running {
	const struct errand *errand;
	pid_t service;
	int staged;
};

static void add_words(messages *words, const char *option, char *value)
{
	vec_push(words, xstrdup(option));
	vec_push(words, value);
}

static void add_record_options(messages *words, const struct errand_plan *plan)
{
	const struct content *content = &plan->content;

	add_words(words, "--duration", xasprintf("%" PRIu64 "ms", plan->duration_ns / NS_PER_MS));
	if (plan->start_wall_ns)
		add_words(words, "--start-at",
			  xasprintf("%" PRIu64 ".%09" PRIu64, plan->start_wall_ns / NS_PER_S,
				    plan->start_wall_ns % NS_PER_S));
	add_words(words, "--inject", xstrdup(INJECT_MODES[plan->inject]));
	add_words(words, "--uprobes", xstrdup(plan->method == UPROBES_MULTI ? "multi" : "tracefs"));
	add_words(words, "--to", xstrdup(plan->with_xspace ? "chrome,xspace" : "chrome"));
	add_words(words, "--activities",
		  xstrdup(content->without_operators ? "cuda"
			  : content->without_gpu     ? "cpu"
						     : "cpu,cuda"));
	messages_add_if(words, true, "--gzip");
	messages_add_if(words, content->with_hooks, "--phase=all");
	messages_add_if(words, content->record_shapes, "--record-shapes");
	messages_add_if(words, content->with_flops, "--with-flops");
	messages_add_if(words, content->profile_memory, "--profile-memory");
	messages_add_if(words, content->with_stack, "--with-stack");
	messages_add_if(words, content->with_modules, "--with-modules");
	messages_add_if(words, content->only_used_operators, "--only-used-operators");
	messages_add_if(words, content->without_workers, "--without-workers");
}

static int create(const char *name)
{
	return open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
}

/* With nobody for its caller, it writes and reads its files without root. */
static _Noreturn void become_profbpf(const struct errand *errand)
{
	messages words = {0};
	int output =
		errand->plan->is_dump ? create(DUMP_TEXT) : open("/dev/null", O_WRONLY | O_CLOEXEC);

	add_words(&words, "profbpf", xstrdup(errand->plan->is_dump ? "dump" : "record"));
	add_words(&words, "--pid", xstrdup(errand->pids));
	if (!errand->plan->is_dump)
		add_record_options(&words, errand->plan);
	messages_add_if(&words, true, "--without-children");
	messages_add_if(&words, true, "--quiet");
	vec_push(&words, NULL);
	putenv(xasprintf("SUDO_UID=%d", NOBODY));
	putenv(xasprintf("SUDO_GID=%d", NOBODY));
	output = fcntl(output, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	if (dup2(create(LOG_FILE), STDERR_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0)
		execv("/proc/self/exe", words.items);
	_exit(log_error(1, "cannot run profbpf: %m"));
}

static int run_profbpf(const struct errand *errand)
{
	pid_t pid = fork();
	int status;

	if (pid == 0)
		become_profbpf(errand);
	return pid < 0 || waitpid(pid, &status, 0) < 0 ? -1 : status;
}

static uint64_t launches_in(const struct report *report)
{
	uint64_t count = 0;

	vec_for_each (row, &report->operators) {
		int index = cuda_function_of(row->name);

		if (index >= 0 && cuda_function_at((size_t)index)->form != FORM_PLAIN)
			count += row->totals.count;
	}
	return count;
}

static int write_findings(void *context, int reply)
{
	const struct render_options options = {.table.sort_by = SORT_DEFAULT};
	const messages *names = context;
	cleanup(traces_deinit) struct traces traces = {0};
	cleanup_file FILE *json = fdopen(create(FINDINGS_JSON), "w"),
			  *text = fdopen(create(FINDINGS_TEXT), "w");

	log_set_level(LOG_ERROR); /* the traces' warnings are in the log and the findings */
	vec_for_each (name, names) {
		if (ends_with(*name, TRACE_ENDING) && traces_add(&traces, *name, &options, true))
			return -EIO;
	}
	if (!json || !text || !traces.reports.count)
		return -EIO;
	ranks_find_straggler(traces.reports.items, traces.reports.count);
	report_write_json(json, traces.reports.items, traces.reports.count);
	screen_write(text, traces.reports.items, traces.paths.items[0]);
	if (traces.reports.count > 1)
		screen_write_ranks(text, traces.reports.items, traces.reports.count);
	vec_for_each (report, &traces.reports) {
		if (report->summary.whole_steps)
			dprintf(reply, "%d %f\n", report->pid,
				(double)launches_in(report) * (double)report->mean_step_ns /
					(double)max_u64(1, report->window_ns));
	}
	return fflush(json) || fflush(text) ? -ENOSPC : 0;
}

/* Returns the lines for the reply. A trace without findings is still worth keeping. */
static char *find_out(const struct errand *errand, messages *names)
{
	struct child child;
	char *rates = NULL;

	if (!child_start(&child, &(struct child_job){.run = write_findings,
						     .context = names,
						     .task = "reading the capture"}) &&
	    !child_finish(&child, true, &rates, NULL))
		return rates;
	log_warning("capture %s has no findings", errand->id);
	unlink(FINDINGS_JSON);
	unlink(FINDINGS_TEXT);
	return xstrdup("");
}

/* The last thing that it said. */
static int reply_with_log(int reply)
{
	cleanup_free char *log = NULL;
	size_t length = 0;

	io_read_file(AT_FDCWD, LOG_FILE, MAX_LOG_BYTES, &log, &length);

	const char *line = length ? memrchr(log, '\n', length - 1) : NULL;

	line = line ? line + 1 : length ? log : "it ended before it had recorded anything";
	line += starts_with(line, "profbpf: ") ? strlen("profbpf: ") : 0;
	return dprintf(reply, "%c%.*s", ERRAND_FAILED, (int)strcspn(line, "\n"), line) < 0;
}

static int finish(const struct running *running, bool is_complete, const char *rates, int reply)
{
	const struct errand *errand = running->errand;
	cleanup_free char *text = xasprintf("{%s, \"incomplete\": %s}\n", errand->description,
					    is_complete ? "false" : "true");
	cleanup_fd int description = create(STORE_DESCRIPTION);
	int error = description < 0 ? -errno : io_write(description, text, strlen(text));

	if (!error)
		error = store_commit(errand->store, errand->id, running->staged);
	if (error)
		return dprintf(reply, "%ccannot write to %s: %s", ERRAND_FAILED,
			       errand->store->options.path, strerror(-error)) < 0;
	return dprintf(reply, "%c%s", ERRAND_STORED, rates) < 0;
}

static void kill_group(int number)
{
	(void)number;
	kill(0, SIGKILL);
}

/* A process loses its own request for that signal when it acts as another user, as `record` does.
 */
static int follow_service(pid_t service)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGUSR1);
	if (setpgid(0, 0) ||
	    sigaction(SIGUSR1,
		      &(struct sigaction){.sa_handler = kill_group, .sa_flags = SA_RESTART},
		      NULL) ||
	    sigprocmask(SIG_UNBLOCK, &signals, NULL) || prctl(PR_SET_PDEATHSIG, SIGUSR1))
		return -errno;
	return getppid() == service ? 0 : -ESRCH;
}

static int run(void *context, int reply)
{
	const struct running *running = context;
	cleanup(messages_free) messages names = {0};
	bool has_trace = false;
	struct stat dump;

	umask(022);
	if (follow_service(running->service) || fchdir(running->staged))
		return -EIO;

	int status = run_profbpf(running->errand);

	io_list_directory(running->staged, false, &names);
	vec_for_each (name, &names)
		has_trace |= ends_with(*name, TRACE_ENDING);
	if (!has_trace && (stat(DUMP_TEXT, &dump) || !dump.st_size))
		return reply_with_log(reply);
	if (status)
		log_warning("capture %s is incomplete; its " LOG_FILE " says why",
			    running->errand->id);

	cleanup_free char *rates = has_trace ? find_out(running->errand, &names) : xstrdup("");

	return finish(running, !status, rates, reply);
}

int errand_start(struct child *child, const struct errand *errand)
{
	cleanup_fd int staged = store_stage(errand->store, errand->id);
	const int keep[] = {staged, errand->store->dir, errand->store->staging, STDIN_FILENO,
			    STDOUT_FILENO};

	if (staged < 0)
		return log_error(staged, "cannot make a directory in %s: %s",
				 errand->store->options.path, strerror(-staged));

	int error = child_start(
		child, &(struct child_job){.run = run,
					   .context = &(struct running){errand, getpid(), staged},
					   .keep = keep,
					   .keep_count = ARRAY_SIZE(keep),
					   .stays_root = true,
					   .task = "capturing"});

	if (!error)
		setpgid(child->pid, child->pid);
	return error;
}

/* The whole group has it blocked, and only `record` looks for it. */
void errand_interrupt(const struct child *child)
{
	if (child_running(child))
		kill(-child->pid, SIGTERM);
}

void errand_kill(struct child *child)
{
	if (child_running(child))
		kill(-child->pid, SIGKILL);
	child_stop(child);
}
