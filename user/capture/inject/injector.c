/*
 * The thread gets a chain of signal frames on its stack, and one register write sends it into the
 * first. Each frame makes a call that returns into the next, and the last restores the thread:
 *
 *     memfd_create, dlopen, close
 *
 * We watch only as far as the first call, fill the new file, and tell the other two its number.
 * Until then they are calls that do nothing, so the thread comes back whenever we die.
 */
#include "capture/inject/injector.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/io.h"
#include "capture/inject/filters.h"
#include "capture/inject/safe_point.h"
#include "target/mappings.h"

/* It lies within one page, so a write that is cut short leaves no half of it. */
#define PATH_BYTES 64

/* Each failed start, fork and change of protocol can leave one. */
#define MAX_COPIES 8

#define MAX_LIBC_CODE (16U << 20)

/*
 * Signals wait while we watch: passing each on takes so long that a quick timer would never let the
 * thread get further. The kernel resets the handler of a fault that it finds blocked.
 */
#define BIT(signal) (UINT64_C(1) << ((signal)-1))
#define HELD_SIGNALS (~(BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGILL) | BIT(SIGTRAP) | BIT(SIGSYS)))

struct job {
	const struct injection *injection;
	pid_t parent;
	uint64_t restorer;
	unsigned copies; /* of the library that the process has already */
	struct safe_point point;
	struct stack_image image;
	uint64_t after_first_call; /* the stack from here up is still to be used by then */
};

static uint64_t find_restorer(const struct process *process, uint64_t start, uint64_t end)
{
	size_t size = min_u64(end - start, MAX_LIBC_CODE);
	cleanup_free uint8_t *code = xcalloc(size, 1);
	const uint8_t *found = process_read(process, start, code, size)
				       ? NULL
				       : memmem(code, size, RESTORER.code, RESTORER.size);

	return found ? start + (uint64_t)(found - code) : 0;
}

static char *survey(struct job *job)
{
	const struct injection *injection = job->injection;
	const struct process *process = injection->process;
	cleanup(mappings_free) struct mappings mappings;
	cleanup_fd int proc = openat(process->dir, "root/proc", O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct statfs filesystem;

	mappings_read(process, &mappings);
	vec_for_each (mapping, &mappings.list) {
		if (!mapping_is_code(mapping))
			continue;
		job->copies += path_is_memfd(mapping->path, injection->name);
		if (!job->restorer &&
		    (RESTORER.mapping ? strcmp(mapping->path, RESTORER.mapping) == 0
				      : library_offset_of(injection->libc, mapping->end - 1) != 0))
			job->restorer = find_restorer(process, mapping->start, mapping->end);
	}
	if (!job->restorer)
		return xstrdup("the trainer's libc has no return from signals that profbpf knows");
	if (proc < 0 || fstatfs(proc, &filesystem) || filesystem.f_type != PROC_SUPER_MAGIC)
		return xstrdup("the trainer has no /proc to load it through");
	if (job->copies >= MAX_COPIES)
		return xasprintf("the trainer has %u copies of it already, and none answers",
				 job->copies);
	return NULL;
}

/*
 * The loader takes a name that it has seen to mean the same library. The dots keep ours apart from
 * earlier copies, and from whatever the trainer loads through a descriptor of that number.
 */
static void name_file(char path[PATH_BYTES], unsigned copies, int fd)
{
	snprintf(path, PATH_BYTES, "/proc/self/fd/%.*s%d", 2 * (int)(copies + 3),
		 "./././././././././././", fd);
}

/* `fd` is -1 until it is known. */
static void lay_out(struct job *job, int fd)
{
	const struct injection *injection = job->injection;
	const struct context *context = &job->point.context;
	struct stack_image *image = &job->image;
	char path[PATH_BYTES] = "";

	image->top = image->pointer = context_free_stack(context) & -(uint64_t)PATH_BYTES;
	image->restorer = job->restorer;
	if (fd >= 0)
		name_file(path, job->copies, fd);

	uint64_t name = stack_image_push(image, injection->name, strlen(injection->name) + 1, 8);
	uint64_t file = stack_image_push(image, path, sizeof(path), sizeof(path));

	context_push_frame(image, context, NULL);
	context_push_frame(image, context,
			   &(struct call){injection->syscall,
					  {fd < 0 ? SYS_getpid : SYS_close, (uint64_t)fd},
					  0});
	context_push_frame(image, context, &(struct call){injection->dlopen, {file, RTLD_NOW}, 0});
	job->after_first_call = image->pointer;
	context_push_frame(image, context,
			   &(struct call){injection->syscall,
					  {SYS_memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING},
					  HELD_SIGNALS});
}

static int write_stack(struct job *job, uint64_t from)
{
	struct stack_image *image = &job->image;

	return tracee_write(&job->point.tracee, from,
			    stack_image_bytes(image) + (from - image->pointer), image->top - from);
}

/*
 * The first frame carries the same vector state as the last. If that does not arrive whole, as
 * might happen on a CPU newer than this code, there is still time to put the thread back.
 */
static int enter_first_frame(struct job *job)
{
	static struct context arrived;
	struct tracee *tracee = &job->point.tracee;
	const struct context *context = &job->point.context;
	uint64_t stack = job->image.pointer;
	int64_t result = 0;
	int error = write_stack(job, stack);

	if (!error)
		error = context_jump(tracee->tid, context, job->restorer, stack);
	if (!error) /* only now that a frame is sure to undo it */
		error = context_block(tracee->tid, context->blocked | HELD_SIGNALS);
	if (!error)
		error = tracee_run_through(tracee, SYS_rt_sigreturn, stack, stack, &result);
	if (error)
		return error;
	if (result && !context_read_vector(tracee->tid, &arrived) &&
	    context_vectors_match(context, &arrived))
		return 0;
	if (!result)
		tracee_drop_fault(tracee);
	context_block(tracee->tid, context->blocked);
	error = context_write(tracee->tid, context);
	return error ? error : -ENOTSUP;
}

/* Another thread may have put some other file under that number by now. */
static int fill_file(const struct injection *injection, int their_fd)
{
	cleanup_fd int fd = (int)syscall(SYS_pidfd_getfd, injection->process->pidfd, their_fd, 0);
	char path[FD_PATH_SIZE], name[PATH_BYTES] = "";
	struct stat status;

	if (fd < 0 || readlink(io_fd_path(fd, path), name, sizeof(name) - 1) < 0)
		return -errno;
	if (!path_is_memfd(name, injection->name) || fcntl(fd, F_GET_SEALS) < 0 ||
	    fstat(fd, &status) || status.st_size)
		return -EBADF;

	int error = io_write_at(fd, injection->image, injection->image_size, 0);

	/* Loading a file that is cut short ends in SIGBUS, and an empty one in an error. */
	if (error && ftruncate(fd, 0))
		return -EBADF;
	return error;
}

static int load(struct job *job)
{
	int64_t fd = -1;

	lay_out(job, -1);

	int error = enter_first_frame(job);

	if (!error)
		error = tracee_run_through(&job->point.tracee, SYS_memfd_create,
					   job->after_first_call - 128, job->after_first_call, &fd);
	if (error || fd < 0)
		return error ? error : (int)fd;
	error = fill_file(job->injection, (int)fd);
	if (error == -EBADF)
		return error;
	lay_out(job, (int)fd);

	int unwritten = write_stack(job, job->after_first_call);

	return error ? error : unwritten;
}

static char *explain_search(const struct job *job, int error)
{
	const struct process *process = job->injection->process;
	long tracer = process_thread_status(process, process->pid, "TracerPid");

	if (error == -ETIME)
		return xasprintf("no safe point came: in %.3g s no thread was seen running "
				 "libtorch's own code",
				 (double)job->injection->timeout_ns / (double)NS_PER_S);
	if (error == -EPERM && tracer > 0)
		return xasprintf("ptrace is refused, because pid %ld is tracing the trainer",
				 tracer);
	if (error == -EPERM || error == -EACCES || error == -ENOSYS)
		return xstrdup(
			"ptrace is refused, by kernel.yama.ptrace_scope, a security module or "
			"profbpf's own seccomp filter");
	if (error == -ENOTSUP)
		return xstrdup(
			"the trainer has a shadow stack, or registers that profbpf cannot save");
	return xasprintf("no thread could be stopped: %s", strerror(-error));
}

/* Returns NULL, or why it failed. */
static char *inject(struct job *job)
{
	const struct injection *injection = job->injection;
	char *reason = survey(job);

	if (reason)
		return reason;

	int error = safe_point_find(&job->point, injection->process, injection->safe_code,
				    clock_now_ns() + injection->timeout_ns, job->parent);

	if (error)
		return explain_search(job, error);
	reason = filters_object(injection->process, job->point.tracee.tid);
	error = reason ? 0 : load(job);
	tracee_release(&job->point.tracee);
	if (error == -ENOTSUP)
		return xstrdup("a signal frame does not restore this CPU's registers");
	if (error)
		return xasprintf("the trainer could not make a file in memory: %s",
				 strerror(-error));
	return reason;
}

static int run(void *context, int reply)
{
	sigset_t all;

	/* Ctrl-Z, above all, must not catch us with a thread held. */
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	signal(SIGCHLD, SIG_DFL);

	cleanup_free char *reason = inject(context);

	return reason ? io_write(reply, reason, strlen(reason)) : 0;
}

int injector_start(struct child *injector, const struct injection *injection)
{
	const struct process *process = injection->process;
	const int keep[] = {process->pidfd, process->dir, process->memory};
	cleanup_free struct job *job = xcalloc(1, sizeof(*job));

	job->injection = injection;
	job->parent = getpid();
	return child_start(injector, &(struct child_job){
					     .run = run,
					     .context = job,
					     .keep = keep,
					     .keep_count = ARRAY_SIZE(keep),
					     .stays_root = true,
					     .task = "loading the agent",
				     });
}

int injector_finish(struct child *injector, char **reason)
{
	size_t length = 0;
	int error = child_finish(injector, false, reason, &length);

	if (error && error != -EAGAIN)
		*reason = xstrdup("the process that loads it failed");
	if (error || length)
		return error ? error : -ECANCELED;
	free(*reason);
	*reason = NULL;
	return 0;
}
