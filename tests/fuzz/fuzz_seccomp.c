/* A trainer's seccomp filter. */
#include "fuzz.h"
#include "target/seccomp.h"

FUZZ()
{
	cleanup_free struct sock_filter *filter = xcalloc(size, 1);
	size_t length = size / sizeof(*filter);

	memcpy(filter, data, size);
	/* Knowing an argument can only rule outcomes out. */
	REQUIRE(seccomp_judge(filter, length, &(struct seccomp_call){"", 1, true, 1}) <=
		seccomp_judge(filter, length, &(struct seccomp_call){"", 1, false, 0}));
	return 0;
}
