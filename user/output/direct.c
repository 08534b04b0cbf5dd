#include "output/direct.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/util.h"

/* The most that a slow disk may lose against the cache, give or take a block. */
#define PATIENCE_NS (20 * NS_PER_MS)

/* The largest page or disk block. */
#define ALIGNMENT (64U << 10)

static int set_direct(int fd, bool is_direct)
{
	int flags = fcntl(fd, F_GETFL);

	return fcntl(fd, F_SETFL, is_direct ? flags | O_DIRECT : flags & ~O_DIRECT);
}

/* Only the usual local file systems: elsewhere O_DIRECT means other things, or a round trip. */
static bool is_suitable(const struct direct *file)
{
	struct statfs disk;

	return lseek(file->fd, 0, SEEK_CUR) == (off_t)file->offset && !fstatfs(file->fd, &disk) &&
	       (disk.f_type == EXT4_SUPER_MAGIC || disk.f_type == XFS_SUPER_MAGIC);
}

static char *block_at(const struct direct *file, uint64_t offset)
{
	return file->blocks + offset % (2 * DIRECT_BLOCK_BYTES);
}

static int write_cached(struct direct *file, const char *data, size_t size)
{
	uint64_t began_ns = clock_now_ns();
	int error = file->blocks ? io_write_at(file->fd, data, size, file->offset)
				 : io_write(file->fd, data, size);

	file->offset += size;
	file->cached.bytes += size;
	file->cached.ns += clock_now_ns() - began_ns;
	return error;
}

static bool start_block(struct direct *file)
{
	file->writing = (struct aiocb){.aio_fildes = file->fd,
				       .aio_offset = (off_t)file->offset,
				       .aio_buf = block_at(file, file->offset),
				       .aio_nbytes = DIRECT_BLOCK_BYTES,
				       .aio_sigevent.sigev_notify = SIGEV_NONE};
	file->is_writing = !set_direct(file->fd, true) && !aio_write(&file->writing);
	if (!file->is_writing) {
		file->was_refused = true;
		set_direct(file->fd, false);
		return false;
	}
	file->offset += DIRECT_BLOCK_BYTES;
	return true;
}

static int await_block(struct direct *file)
{
	const struct aiocb *writing = &file->writing;
	uint64_t began_ns = clock_now_ns();
	int error;

	if (!file->is_writing)
		return 0;
	while ((error = aio_error(writing)) == EINPROGRESS)
		aio_suspend(&writing, 1, NULL);
	file->is_writing = false;
	file->uncached.ns += clock_now_ns() - began_ns;
	set_direct(file->fd, false);
	if (aio_return(&file->writing) == (ssize_t)DIRECT_BLOCK_BYTES) {
		file->uncached.bytes += DIRECT_BLOCK_BYTES;
		return 0;
	}
	if (error && error != EINVAL)
		return -error;
	/* It was cut short, or the disk wants another alignment. The usual way tells which. */
	file->was_refused = true;
	file->offset -= DIRECT_BLOCK_BYTES;
	return write_cached(file, block_at(file, file->offset), DIRECT_BLOCK_BYTES);
}

static bool disk_keeps_up(const struct direct *file)
{
	double saved_ns =
		(double)file->cached.ns / (double)file->cached.bytes * (double)file->uncached.bytes;

	return (double)file->uncached.ns < saved_ns + (double)PATIENCE_NS;
}

static int add_to_block(struct direct *file, const char *data, size_t size)
{
	memcpy(block_at(file, file->offset) + file->filled, data, size);
	file->filled = (file->filled + size) % DIRECT_BLOCK_BYTES;
	if (file->filled)
		return 0;

	int error = await_block(file);

	if (error || (!file->was_refused && disk_keeps_up(file) && start_block(file)))
		return error;
	return write_cached(file, block_at(file, file->offset), DIRECT_BLOCK_BYTES);
}

/* Until the next block, or the first. */
static size_t room(const struct direct *file)
{
	if (file->blocks)
		return DIRECT_BLOCK_BYTES - file->filled;
	return file->offset < DIRECT_FROM_BYTES ? DIRECT_FROM_BYTES - file->offset : SIZE_MAX;
}

int direct_write(struct direct *file, const char *data, size_t size)
{
	int error = 0;

	for (size_t done = 0, part; done < size && !error; done += part) {
		if (!file->blocks && file->offset == DIRECT_FROM_BYTES && is_suitable(file))
			file->blocks = aligned_alloc(ALIGNMENT, 2 * DIRECT_BLOCK_BYTES);
		part = min_u64(size - done, room(file));
		error = (file->blocks ? add_to_block : write_cached)(file, data + done, part);
	}
	return error;
}

int direct_finish(struct direct *file)
{
	if (!file->blocks)
		return 0;

	int error = await_block(file);

	if (!error)
		error = write_cached(file, block_at(file, file->offset), file->filled);
	log_debug("wrote %" PRIu64 " MB to the page cache in %" PRIu64 " ms, and %" PRIu64
		  " MB past it in %" PRIu64 " ms",
		  file->cached.bytes >> 20, file->cached.ns / NS_PER_MS, file->uncached.bytes >> 20,
		  file->uncached.ns / NS_PER_MS);
	free(file->blocks);
	file->blocks = NULL;
	return error;
}
