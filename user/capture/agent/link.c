#include "capture/agent/link.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "base/io.h"
#include "base/log.h"
#include "target/mappings.h"

/* We write to it as root, so it must be a file that the process can write to itself. */
static bool is_agent_memory(int fd, const struct mapping *mapping)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct agent_control control;
	struct statfs filesystem;
	struct stat status;

	return seals >= 0 && (seals & F_SEAL_SHRINK) && !fstat(fd, &status) &&
	       status.st_ino == mapping->inode && status.st_size == sizeof(struct agent_memory) &&
	       !fstatfs(fd, &filesystem) && filesystem.f_type == TMPFS_MAGIC &&
	       !io_read_at(fd, &control, sizeof(control), 0) && control.magic == AGENT_MAGIC &&
	       control.protocol == AGENT_PROTOCOL;
}

static int try_mapping(struct agent_link *link, const struct process *process,
		       const struct mapping *mapping)
{
	if (!path_is_memfd(mapping->path, AGENT_MEMORY_NAME) || mapping->offset ||
	    strcmp(mapping->permissions, "rw-s") != 0)
		return -ENOENT;

	cleanup_fd int handle = mapping_open(process, mapping->start, mapping->end);
	cleanup_fd int found = handle < 0 ? handle : io_reopen(handle, O_RDONLY);

	if (found < 0 || !is_agent_memory(found, mapping))
		return -ENOENT;

	cleanup_fd int fd = io_reopen(found, O_RDWR);

	if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB))
		return errno == EWOULDBLOCK ? -EBUSY : -errno;

	struct agent_memory *memory =
		mmap(NULL, sizeof(*memory), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED)
		return -errno;
	*link = (struct agent_link){memory, mapping->start, fd_take(&fd),
				    memory->control.requested};
	return 0;
}

int agent_link_open(struct agent_link *link, const struct process *process)
{
	cleanup(mappings_free) struct mappings mappings;
	int error = mappings_read(process, &mappings), result = -ENOENT;

	vec_for_each (mapping, &mappings.list) {
		int tried = try_mapping(link, process, mapping);

		if (!tried)
			return 0;
		if (tried != -ENOENT)
			result = tried;
	}
	return error ? error : result;
}

void agent_link_close(struct agent_link *link)
{
	if (!link->memory)
		return;
	munmap(link->memory, sizeof(*link->memory));
	close(link->fd);
	link->memory = NULL;
}

int agent_link_reserve(const struct agent_link *link, const void *part, size_t size)
{
	if (fallocate(link->fd, 0, (const char *)part - (const char *)link->memory, (off_t)size))
		return log_error(-errno, "cannot get memory for the agent's records: %m");
	return 0;
}

void agent_link_request(struct agent_link *link, struct agent_request request)
{
	struct agent_control *control = &link->memory->control;

	control->request = request;
	__atomic_store_n(&control->requested, ++link->requested, __ATOMIC_RELEASE);
	agent_link_wake(&control->requested);
}

void agent_link_wake(const uint32_t *word)
{
	syscall(SYS_futex, word, FUTEX_WAKE, 1);
}
