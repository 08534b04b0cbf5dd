/* The person behind sudo: files and launched commands are theirs, not root's. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define NOBODY 65534

struct user {
	bool through_sudo; /* false: the process's own identity, and nothing below changes it */
	uid_t uid;
	gid_t gid;
	gid_t *groups;
	size_t group_count;
	char *name;
	char *home; /* NULL without a passwd entry */
};

int user_init_caller(struct user *user);
void user_init_other(struct user *user, uid_t uid, gid_t gid);
void user_deinit(struct user *user);

/* Between these, the calling thread alone opens and creates files with the user's rights. */
int user_enter_files(const struct user *user);
void user_leave_files(const struct user *user);

/* For good, in a child process. */
int user_become(const struct user *user);
int user_become_nobody(void);
