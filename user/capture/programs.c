#include "capture/programs.h"

#include <bpf/libbpf.h>
#include <sys/stat.h>

#include "base/log.h"

#include "probes.skel.h"

/* PROC_PID_INIT_INO, which is kernel ABI. */
#define INITIAL_PID_NAMESPACE 0xeffffffcU

struct programs {
	struct probes *skeleton;
	struct ring_buffer *ring;
	record_handler *handler;
	void *context;
	size_t marker_count;
	uint64_t drain_until_ns;
};

static int on_libbpf_message(enum libbpf_print_level level, const char *format, va_list args)
{
	cleanup_free char *text = NULL;

	if (level == LIBBPF_DEBUG || vasprintf(&text, format, args) < 0)
		return 0;
	for (char *rest = text, *line; (line = strsep(&rest, "\n")) && rest;)
		log_debug("%s", line);
	return 0;
}

static int on_record(void *context, void *data, size_t size)
{
	const struct programs *programs = context;
	const struct rec_header *record = data;

	(void)size;
	programs->handler(programs->context, record);
	return record->time_ns > programs->drain_until_ns ? -EAGAIN : 0;
}

static uint32_t own_pid_namespace(void)
{
	struct stat status;

	if (stat("/proc/self/ns/pid", &status) || status.st_ino == INITIAL_PID_NAMESPACE)
		return 0;
	return (uint32_t)status.st_ino;
}

static int load(struct programs *programs, pid_t pid, enum uprobe_method method)
{
	struct probes *skeleton = programs->skeleton = probes__open();

	if (!skeleton)
		return -errno;
	skeleton->rodata->target_pid = (uint32_t)pid;
	skeleton->rodata->pid_namespace = own_pid_namespace();
	if (method == UPROBES_MULTI) {
		bpf_program__set_expected_attach_type(skeleton->progs.on_operator,
						      ATTACH_UPROBE_MULTI);
		bpf_program__set_expected_attach_type(skeleton->progs.on_marker,
						      ATTACH_UPROBE_MULTI);
	}

	int error = probes__load(skeleton);

	if (error)
		return error;
	skeleton->links.on_clone = bpf_program__attach(skeleton->progs.on_clone);
	skeleton->links.on_exec = bpf_program__attach(skeleton->progs.on_exec);
	if (!skeleton->links.on_clone || !skeleton->links.on_exec)
		return -errno;
	programs->ring =
		ring_buffer__new(bpf_map__fd(skeleton->maps.ring), on_record, programs, NULL);
	return programs->ring ? 0 : -errno;
}

int programs_load(pid_t pid, enum uprobe_method method, record_handler *handler, void *context,
		  struct programs **ret)
{
	struct programs *programs = xcalloc(1, sizeof(*programs));

	programs->handler = handler;
	programs->context = context;
	libbpf_set_strict_mode(LIBBPF_STRICT_ALL); /* for libbpf before 1.0 */
	libbpf_set_print(on_libbpf_message);

	int error = load(programs, pid, method);

	if (error) {
		programs_unload(&programs);
		log_message(LOG_ERROR,
			    "the kernel refused the BPF programs: %s; --verbose shows why",
			    strerror(-error));
	}
	*ret = programs;
	return error;
}

void programs_unload(struct programs **programs)
{
	if (!*programs)
		return;
	ring_buffer__free((*programs)->ring);
	probes__destroy((*programs)->skeleton);
	free(*programs);
	*programs = NULL;
}

int programs_operator_fd(const struct programs *programs)
{
	return bpf_program__fd(programs->skeleton->progs.on_operator);
}

int programs_marker_fd(const struct programs *programs)
{
	return bpf_program__fd(programs->skeleton->progs.on_marker);
}

int programs_add_marker(struct programs *programs, struct marker_site site)
{
	if (programs->marker_count == MAX_MARKER_SITES)
		return -E2BIG;
	programs->skeleton->bss->marker_sites[programs->marker_count++] = site;
	return 0;
}

struct probe_counters programs_counters(const struct programs *programs)
{
	return *(const volatile struct probe_counters *)&programs->skeleton->bss->counters;
}

void programs_drain(struct programs *programs, __u64 now_ns)
{
	programs->drain_until_ns = now_ns;
	ring_buffer__consume(programs->ring);
}
