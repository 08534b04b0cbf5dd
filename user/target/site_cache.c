#include "target/site_cache.h"

#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <zlib.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "target/site_format.h"

#define MOUNT_ID_UNIQUE 0x4000U /* STATX_MNT_ID_UNIQUE, from Linux 6.8 */

/* For each kind of query. A new entry takes the place of an old one. */
#define SLOTS 16
#define MAX_ENTRY_BYTES (4U << 20)

/* The first object is the program, and its notes hold its build id. */
static int sum_notes(struct dl_phdr_info *object, size_t size, void *context)
{
	uint64_t *sum = context;

	(void)size;
	for (const Elf64_Phdr *part = object->dlpi_phdr;
	     part < object->dlpi_phdr + object->dlpi_phnum; part++) {
		if (part->p_type == PT_NOTE)
			*sum = crc32_z(*sum, (const Bytef *)(object->dlpi_addr + part->p_vaddr),
				       part->p_filesz);
	}
	return 1;
}

struct site_key site_cache_key(const struct process *process, const struct library *library,
			       struct site_query query)
{
	struct site_key key = {.kind = query.kind,
			       .return_offset = query.return_offset,
			       .with_arguments =
				       query.with_arguments && query.kind == QUERY_OPERATORS};
	struct process_stat owner;
	struct statx file;

	if (io_stat_cached(library->fd, STATX_BASIC_STATS | MOUNT_ID_UNIQUE, &file) ||
	    process_read_stat(process, &owner))
		return (struct site_key){0};
	dl_iterate_phdr(sum_notes, &key.program);
	key.mount = file.stx_mnt_id;
	if (!(file.stx_mask & MOUNT_ID_UNIQUE))
		key.process = owner.start_ticks << 24 | (uint64_t)process->pid;
	key.device = (uint64_t)file.stx_dev_major << 32 |
		     file.stx_dev_minor; /* a mount may span several */
	key.inode = file.stx_ino;
	key.size = file.stx_size;
	key.changed_ns = (uint64_t)file.stx_ctime.tv_sec * NS_PER_S + file.stx_ctime.tv_nsec;
	return key;
}

/* Fails unless it is ours alone. */
static int open_directory(const char *path)
{
	cleanup_fd int dir = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;

	return dir >= 0 && !fstat(dir, &status) && status.st_uid == geteuid() &&
			       !(status.st_mode & (S_IWGRP | S_IWOTH))
		       ? fd_take(&dir)
		       : -1;
}

static char *name_of(const struct site_key *key)
{
	return xasprintf("sites-%u-%lu", (unsigned)key->kind,
			 crc32_z(0, (const Bytef *)key, sizeof(*key)) % SLOTS);
}

bool site_cache_read(const char *directory, const struct site_key *key, struct sites *sites)
{
	cleanup_fd int dir = key->size ? open_directory(directory) : -1;
	cleanup_free char *name = name_of(key), *entry = NULL;
	size_t length;

	return dir >= 0 && !io_read_file(dir, name, MAX_ENTRY_BYTES, &entry, &length) &&
	       length >= sizeof(*key) && memcmp(entry, key, sizeof(*key)) == 0 &&
	       site_format_parse(entry + sizeof(*key), length - sizeof(*key), sites);
}

/* The file gets its name only when it is whole. */
void site_cache_write(const char *directory, const struct site_key *key, const struct sites *sites)
{
	mkdir(directory, 0700);

	cleanup_fd int dir = key->size ? open_directory(directory) : -1;
	cleanup_fd int fd = dir < 0 ? -1 : openat(dir, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
	cleanup_file FILE *out = fd < 0 ? NULL : fdopen(fd, "w");
	cleanup_free char *name = name_of(key);
	char path[FD_PATH_SIZE];

	if (!out)
		return;
	fd_take(&fd);
	fwrite(key, sizeof(*key), 1, out);
	site_format_write(out, sites);
	if (fflush(out) || ferror(out) || ftell(out) > MAX_ENTRY_BYTES)
		return;
	unlinkat(dir, name, 0);
	if (linkat(AT_FDCWD, io_fd_path(fileno(out), path), dir, name, AT_SYMLINK_FOLLOW))
		log_debug("cannot keep sites in %s: %m", directory);
}
