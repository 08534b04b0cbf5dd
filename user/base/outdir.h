/* A directory in which files appear whole or not at all, made with a user's own rights. */
#pragma once

#include "base/user.h"

struct outdir {
	int fd;
	char *path;
	const struct user *owner;
};

struct outfile {
	int fd;
	char temporary[48]; /* a hidden name in the directory */
	bool linked;	    /* whether the file has that name yet */
};

/* Creates the directory and its parents, and proves that a file can be written there. */
int outdir_open(struct outdir *dir, const char *path, const struct user *owner);

/* The same for one that is open, or could not be: `fd` is then a negative errno. */
int outdir_adopt(struct outdir *dir, int fd, const char *path, const struct user *owner);
void outdir_close(struct outdir *dir);

/* Fails if outfile_commit() could not, or should not, replace what has that name now. */
int outdir_check_name(const struct outdir *dir, const char *name);

bool outdir_has(const struct outdir *dir, const char *name);

/* The caller frees it. */
char *outdir_path_of(const struct outdir *dir, const char *name);

int outfile_create(struct outfile *file, const struct outdir *dir);

/* One that closing is enough to remove. Reports nothing. */
int outfile_create_nameless(struct outfile *file, const struct outdir *dir);

/* Each ends the file's life. */
int outfile_commit(struct outfile *file, const struct outdir *dir, const char *name);
void outfile_discard(struct outfile *file, const struct outdir *dir);
