#include "capture/kernel.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/io.h"
#include "base/log.h"
#include "capture/tracefs.h"
#include "capture/uprobe_multi.h"

#define CLOCK_SOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"
#define BTF_PATH "/sys/kernel/btf/vmlinux"
#define UPROBE_PATH "/sys/bus/event_source/devices/uprobe"

/* Otherwise a pid would name one process to the kernel, and another there. */
static bool has_own_proc(void)
{
	cleanup_free char *status = NULL, *ids = xasprintf("\nNSpid:\t%d\n", getpid());

	return !io_read_file(AT_FDCWD, "/proc/self/status", 1U << 20, &status, NULL) &&
	       (strstr(status, ids) || !strstr(status, "\nNSpid:"));
}

int kernel_require_root(void)
{
	if (geteuid() != 0)
		return log_error(-EPERM, "probing a process needs root; run profbpf with sudo");
	if (!has_own_proc())
		return log_error(-EXDEV, "/proc is missing, or is that of another pid namespace; "
					 "mount it with 'mount -t proc proc /proc'");
	return 0;
}

int kernel_require_btf(void)
{
	if (access(BTF_PATH, F_OK))
		return log_error(
			-ENOENT,
			"this kernel offers no BTF (" BTF_PATH " is missing); use one built "
			"with CONFIG_DEBUG_INFO_BTF=y, or in a container mount the host's /sys");
	return 0;
}

int kernel_require_uprobes(void)
{
	if (access(UPROBE_PATH, F_OK))
		return log_error(-ENOENT, "this kernel offers no uprobes (" UPROBE_PATH " is "
					  "missing); use one built with CONFIG_UPROBE_EVENTS=y");
	return 0;
}

int kernel_choose_uprobes(enum uprobe_method *method)
{
	if (*method != UPROBES_TRACEFS) {
		int works = uprobe_multi_works();

		if (works < 0)
			return log_error(
				works,
				"the kernel refuses BPF programs: %s; a container needs "
				"--privileged, and kernel lockdown must not be 'confidentiality'",
				strerror(-works));
		if (!works && *method == UPROBES_MULTI)
			return log_error(-EOPNOTSUPP,
					 "this kernel has no usable uprobe_multi; leave "
					 "out --uprobes");
		*method = works ? UPROBES_MULTI : UPROBES_TRACEFS;
	}

	log_debug("probes go through %s", kernel_uprobes_name(*method));

	int error = tracefs_remove_stale_events();

	if (error && *method == UPROBES_TRACEFS)
		return log_error(error,
				 "cannot use tracefs: %s; mount it with 'mount -t tracefs none "
				 "/sys/kernel/tracing'",
				 strerror(-error));
	return 0;
}

int kernel_prepare(enum uprobe_method *method)
{
	if (kernel_require_root() || kernel_require_btf() || kernel_require_uprobes())
		return -EOPNOTSUPP;
	return kernel_choose_uprobes(method);
}

bool kernel_trusts_cpu_counter(void)
{
	cleanup_free char *name = NULL;

	return !io_read_file(AT_FDCWD, CLOCK_SOURCE, 4096, &name, NULL) &&
	       (strcmp(name, "tsc\n") == 0 || strcmp(name, "arch_sys_counter\n") == 0);
}
