/* Files, by descriptor or path. An int that is returned is 0, or a descriptor, or a negative errno.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/messages.h"

int io_write(int fd, const void *data, size_t size);
int io_write_at(int fd, const void *data, size_t size, uint64_t offset);
int io_read_at(int fd, void *data, size_t size, uint64_t offset);

/*
 * Reads a file from its start, or a pipe, and adds a NUL; the caller frees *text. -EFBIG past
 * `limit` bytes. `length` may be NULL.
 */
int io_read_all(int fd, size_t limit, char **text, size_t *length);
int io_read_file(int dir, const char *path, size_t limit, char **text, size_t *length);

/* Appends its entries' names in order, never "." or "..". */
void io_list_directory(int dir, bool with_hidden, messages *names);

struct statx;

/* What the kernel has cached of an open file. Unlike fstat(), it never waits for a server. */
int io_stat_cached(int fd, unsigned mask, struct statx *ret);

/* Opens the file behind a descriptor anew, as one with O_PATH needs before it can be read. */
int io_reopen(int fd, int flags);

/* False if either is NULL or missing. */
bool io_is_same_file(const char *path, const char *other);

/* An O_PATH descriptor, with `dir` for the root and no symbolic link followed. */
int io_open_beneath(int dir, const char *path, int flags);

/* Takes a megabyte of the disk. That finds quotas too, which free-space figures do not show. */
int io_try_writing(int fd);

/* Gives a stretch's disk space back, where the file system can. It reads as zeros afterwards. */
void io_release(int fd, uint64_t from, uint64_t to);

/* The same, if room is short. Many file systems first write the stretch out, which is slow. */
void io_release_if_cramped(int fd, uint64_t from, uint64_t to);

/* $TMPDIR, or /var/tmp: /tmp is often memory. */
const char *io_scratch_directory(void);

/* Opens a nameless file there. Reports a failure. */
int io_open_scratch(void);

/* Says that sorting there has failed, and returns the error. */
int io_report_scratch(int error);

#define FD_PATH_SIZE 32

/* Names an open file for calls that insist on a path. */
const char *io_fd_path(int fd, char path[FD_PATH_SIZE]);
