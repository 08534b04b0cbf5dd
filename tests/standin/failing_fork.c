/* For LD_PRELOAD: the first fork after a trace has got its name fails, as at a limit on processes.
 */
#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static bool has_trace(void)
{
	char pattern[4096];
	glob_t found;

	snprintf(pattern, sizeof(pattern), "%s/profbpf-*/*.json", getenv("TMPDIR"));

	bool has = glob(pattern, 0, NULL, &found) == 0;

	globfree(&found);
	return has;
}

pid_t fork(void)
{
	static bool has_failed;

	if (has_failed || !has_trace())
		return ((pid_t(*)(void))dlsym(RTLD_NEXT, "fork"))();
	has_failed = true;
	errno = EAGAIN;
	return -1;
}
