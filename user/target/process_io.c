/* The ways of reading a process that it can hold up. */
#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>

#include "base/deadline.h"
#include "base/io.h"
#include "target/process.h"

struct file_call {
	int dir, flags;
	char *name;
	size_t limit;

	int result; /* a descriptor if `text` is not wanted */
	char *text;
	size_t length;
};

static void open_file(void *context)
{
	struct file_call *call = context;
	int fd = openat(call->dir, call->name, call->flags | O_CLOEXEC);

	call->result = fd < 0 ? -errno : fd;
}

static void read_file(void *context)
{
	struct file_call *call = context;

	call->result = io_read_file(call->dir, call->name, call->limit, &call->text, &call->length);
}

static void release_call(void *context)
{
	struct file_call *call = context;

	free(call->name);
	free(call->text);
	free(call);
}

static void release_opened(void *context)
{
	fd_close(&((struct file_call *)context)->result);
	release_call(context);
}

static struct file_call *new_call(const struct process *process, const char *name)
{
	struct file_call *call = xcalloc(1, sizeof(*call));

	*call = (struct file_call){.dir = process->dir, .name = xstrdup(name), .result = -1};
	return call;
}

int process_open_file(const struct process *process, const char *name, int flags)
{
	struct file_call *call = new_call(process, name);

	call->flags = flags;
	if (!deadline_run(process->pid, open_file, release_opened, call))
		return -ETIMEDOUT;

	int result = call->result;

	release_call(call);
	return result;
}

int process_read_file(const struct process *process, const char *name, size_t limit, char **text,
		      size_t *length)
{
	struct file_call *call = new_call(process, name);

	call->limit = limit;
	if (!deadline_run(process->pid, read_file, release_call, call))
		return -ETIMEDOUT;

	int result = call->result;

	*text = call->text;
	if (length)
		*length = call->length;
	call->text = NULL;
	release_call(call);
	return result;
}

int process_open_memory(const struct process *process)
{
	return process_open_file(process, "mem", O_RDONLY);
}

struct memory_call {
	pid_t pid;
	int memory;
	uint64_t address;
	size_t size;

	ssize_t count;
	char data[];
};

/*
 * A read of /proc/PID/mem holds the process's mmap lock while it waits for a page, which would stop
 * the process too. process_vm_readv() lets go of the lock, but knows the process only by its pid.
 * So that call brings the pages in, and the descriptor gives their contents.
 */
static void read_memory(void *context)
{
	struct memory_call *call = context;

	process_vm_readv(call->pid, &(struct iovec){call->data, call->size}, 1,
			 &(struct iovec){(void *)(uintptr_t)call->address, call->size}, 1, 0);
	call->count = pread(call->memory, call->data, call->size, (off_t)call->address);
	if (call->count < 0)
		call->count = -errno;
}

/* Returns how many bytes there were, or a negative errno. */
static ssize_t read_some(const struct process *process, uint64_t address, void *data, size_t size)
{
	if (!deadline_is_enforced()) {
		ssize_t count = pread(process->memory, data, size, (off_t)address);

		return count < 0 ? -errno : count;
	}

	struct memory_call *call = xcalloc(1, sizeof(*call) + size);

	*call = (struct memory_call){process->pid, process->memory, address, size, 0};
	if (!deadline_run(process->pid, read_memory, free, call))
		return -ETIMEDOUT;

	ssize_t count = call->count;

	memcpy(data, call->data, count < 0 ? 0 : (size_t)count);
	free(call);
	return count;
}

int process_read(const struct process *process, uint64_t address, void *data, size_t size)
{
	ssize_t count = size ? read_some(process, address, data, size) : 0;

	return count < 0 ? (int)count : (size_t)count == size ? 0 : -EIO;
}

int process_read_string(const struct process *process, uint64_t address, char *text, size_t size)
{
	ssize_t count = read_some(process, address, text, size);

	return count > 0 && memchr(text, '\0', (size_t)count) ? 0 : -EIO;
}
