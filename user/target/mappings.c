#include "target/mappings.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "base/io.h"

#define MAX_MAPS_BYTES (64U << 20)

/* "start-end permissions offset device inode   path" */
static bool parse_line(char *line, struct mapping *mapping)
{
	mapping->start = strtoull(line, &line, 16);
	if (*line != '-')
		return false;
	mapping->end = strtoull(line + 1, &line, 16);
	if (strnlen(line, 6) < 6)
		return false;
	mapping->permissions = line + 1;
	line[5] = '\0';
	mapping->offset = strtoull(line + 6, &line, 16);
	line = *line ? strchr(line + 1, ' ') : NULL;
	if (!line)
		return false;
	mapping->inode = strtoull(line, &line, 10);
	mapping->path = line + strspn(line, " ");
	return true;
}

int mappings_read(const struct process *process, struct mappings *ret)
{
	*ret = (struct mappings){0};

	int error = process_read_file(process, "maps", MAX_MAPS_BYTES, &ret->text, NULL);

	if (error)
		return error == -ENOENT ? -ESRCH : error;
	for (char *rest = ret->text, *line; (line = strsep(&rest, "\n"));) {
		struct mapping mapping;

		if (parse_line(line, &mapping))
			vec_push(&ret->list, mapping);
	}
	return 0;
}

void mappings_free(struct mappings *mappings)
{
	free(mappings->text);
	mappings->text = NULL;
	vec_free(&mappings->list);
}

bool path_is_memfd(const char *path, const char *name)
{
	static const char PREFIX[] = "/memfd:";

	return starts_with(path, PREFIX) && starts_with(path + strlen(PREFIX), name) &&
	       strcmp(path + strlen(PREFIX) + strlen(name), " (deleted)") == 0;
}

/*
 * The path in maps may name another file by now, or a file in another mount namespace, and a
 * probe on the wrong file attaches and never fires. map_files leads to the mapped one.
 */
int mapping_open(const struct process *process, uint64_t start, uint64_t end)
{
	cleanup_free char *link = xasprintf("map_files/%" PRIx64 "-%" PRIx64, start, end);
	cleanup_fd int handle = process_open_file(process, link, O_PATH);
	struct statx status;
	int error = handle < 0 ? handle : io_stat_cached(handle, STATX_TYPE, &status);

	if (error)
		return error;
	/* Merely opening a device can have effects. */
	return S_ISREG(status.stx_mode) ? fd_take(&handle) : -ENOEXEC;
}
