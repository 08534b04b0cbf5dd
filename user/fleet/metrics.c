#include "fleet/metrics.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <sys/resource.h>

#include "base/io.h"
#include "base/version.h"
#include "fleet/listing.h"
#include "target/cgroups.h"

/* A family's samples must stand together, so each is written for all trainers in turn. */
struct scrape {
	FILE *out;
	const struct node *node;
	resident_list trainers;
	messages labels; /* of each */
	const char *name;
};

static double seconds(uint64_t ns)
{
	return (double)ns / (double)NS_PER_S;
}

/* An identity's text is printable, so it has no line ends. */
static void write_label(FILE *out, const char *name, const char *value)
{
	if (!value || !*value)
		return;
	fprintf(out, ",%s=\"", name);
	for (; *value; value++) {
		if (*value == '"' || *value == '\\')
			fputc('\\', out);
		fputc(*value, out);
	}
	fputc('"', out);
}

static char *labels_of(const struct resident *trainer)
{
	const struct identity *who = &trainer->identity;
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);

	fprintf(out, "pid=\"%d\"", trainer->process.pid);
	write_label(out, "user", who->user);
	write_label(out, "job_id", who->job_id);
	if (who->rank >= 0)
		fprintf(out, ",rank=\"%ld\"", who->rank);
	write_label(out, "pod", who->pod);
	write_label(out, "container", who->container);
	return text_buffer_close(&buffer);
}

static void begin(struct scrape *scrape, const char *name, const char *type, const char *help)
{
	scrape->name = name;
	fprintf(scrape->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void put(const struct scrape *scrape, const char *suffix, const char *labels,
		const char *more, double value)
{
	if (!isnan(value))
		fprintf(scrape->out, "%s%s%s%s%s%s %.15g\n", scrape->name, suffix,
			*labels ? "{" : "", labels, more, *labels ? "}" : "", value);
}

static void put_alone(struct scrape *scrape, const char *name, const char *help, double value)
{
	begin(scrape, name, ends_with(name, "_total") ? "counter" : "gauge", help);
	put(scrape, "", "", "", value);
}

enum phase_figure {
	FIGURE_STEPS,
	FIGURE_DURATIONS,
	FIGURE_DATA,
	FIGURE_BACKWARD,
};

static void put_histogram(const struct scrape *scrape, const char *labels, const char *phase,
			  const struct phase_totals *totals)
{
	for (size_t i = 0; i <= TEMPO_BUCKETS; i++) {
		cleanup_free char *more =
			i < TEMPO_BUCKETS ? xasprintf("%s,le=\"%g\"", phase, TEMPO_BOUNDS_S[i])
					  : xasprintf("%s,le=\"+Inf\"", phase);

		put(scrape, "_bucket", labels, more,
		    (double)(i < TEMPO_BUCKETS ? totals->buckets[i] : totals->steps));
	}
	put(scrape, "_sum", labels, phase, seconds(totals->total_ns));
	put(scrape, "_count", labels, phase, (double)totals->steps);
}

static void put_phases(const struct scrape *scrape, enum phase_figure figure)
{
	for (size_t i = 0; i < scrape->trainers.count * PHASE_COUNT; i++) {
		const struct phase_totals *totals =
			&scrape->trainers.items[i / PHASE_COUNT]->tempo.phases[i % PHASE_COUNT];
		const char *labels = scrape->labels.items[i / PHASE_COUNT];

		if (!totals->steps)
			continue;

		cleanup_free char *phase = xasprintf(",phase=\"%s\"", phase_name(i % PHASE_COUNT));
		const double values[] = {
			[FIGURE_STEPS] = (double)totals->steps,
			[FIGURE_DATA] = totals->knows_data ? seconds(totals->data_ns) : NAN,
			[FIGURE_BACKWARD] = seconds(totals->backward_ns)};

		if (figure == FIGURE_DURATIONS)
			put_histogram(scrape, labels, phase, totals);
		else
			put(scrape, "", labels, phase, values[figure]);
	}
}

/* Each of these gives NAN for what is not known. */
static double since_last_step(struct resident *trainer)
{
	return trainer->tempo.latest_ns && trainer->watch
		       ? seconds(clock_now_ns() - trainer->tempo.latest_ns)
		       : NAN;
}

static double queued(struct resident *trainer)
{
	int64_t ns = resident_queued_ns(trainer);

	return ns < 0 ? NAN : seconds((uint64_t)ns);
}

static double throttled(struct resident *trainer)
{
	cleanup_free char *cgroups = cgroups_read(&trainer->process);
	int64_t ns = cgroups_throttled_ns(cgroups);

	return ns < 0 ? NAN : seconds((uint64_t)ns);
}

static double launch_rate(struct resident *trainer)
{
	uint64_t step_ns = tempo_step_ns(&trainer->tempo);

	/* A capture slows its steps down, so its own rate is not the job's. */
	return trainer->launches_per_step < 0 || !step_ns
		       ? NAN
		       : trainer->launches_per_step * (double)NS_PER_S / (double)step_ns;
}

static double capture_cost(struct resident *trainer)
{
	return seconds(trainer->budget.spent_ns);
}

static double hits(struct resident *trainer)
{
	return trainer->watch ? (double)watch_counts(trainer->watch).hits : NAN;
}

static double lost_events(struct resident *trainer)
{
	return trainer->watch ? (double)watch_counts(trainer->watch).lost : NAN;
}

static double lost_samples(struct resident *trainer)
{
	return trainer->watch ? (double)watch_stacks(trainer->watch)->lost : NAN;
}

static const struct {
	const char *name, *help;
	double (*read)(struct resident *trainer);
} OF_TRAINERS[] = {
	{"profbpf_seconds_since_last_step", "Since a step of any phase last ended.",
	 since_last_step},
	{"profbpf_run_queue_seconds_total", "Time that the loop's thread has waited for a CPU.",
	 queued},
	{"profbpf_throttled_seconds_total", "Time that the trainer's cgroup was throttled.",
	 throttled},
	{"profbpf_gpu_launches_per_second",
	 "Kernel and graph launches in a step of the latest capture, at the present pace.",
	 launch_rate},
	{"profbpf_capture_cost_seconds_total", "Measured time that captures have cost the trainer.",
	 capture_cost},
	{"profbpf_probe_hits_total", "Breakpoints that watching has cost the trainer.", hits},
	{"profbpf_lost_events_total", "Records that found the watch's ring full.", lost_events},
	{"profbpf_lost_samples_total", "Stack samples that were unreadable, or dropped early.",
	 lost_samples},
};

static void put_gpus(const struct scrape *scrape, bool is_memory)
{
	for (size_t i = 0; i < scrape->trainers.count; i++) {
		vec_for_each (use, &scrape->node->gpus.uses) {
			int64_t value = is_memory ? use->memory_bytes : use->busy_percent;
			char gpu[32];

			snprintf(gpu, sizeof(gpu), ",gpu=\"%d\"", use->gpu);
			if (use->pid == scrape->trainers.items[i]->process.pid && value >= 0)
				put(scrape, "", scrape->labels.items[i], gpu,
				    (double)value / (is_memory ? 1 : 100));
		}
	}
}

static void write_trainers(struct scrape *scrape)
{
	begin(scrape, "profbpf_trainer_info", "gauge", "1 for each trainer.");
	for (size_t i = 0; i < scrape->trainers.count; i++) {
		const char *version = scrape->trainers.items[i]->identity.torch_version;
		cleanup_free char *more =
			xasprintf(",torch_version=\"%s\"", version ? version : "");

		put(scrape, "", scrape->labels.items[i], more, 1);
	}
	begin(scrape, "profbpf_steps_total", "counter", "Steps that have ended.");
	put_phases(scrape, FIGURE_STEPS);
	begin(scrape, "profbpf_step_duration_seconds", "histogram", "How long steps take.");
	put_phases(scrape, FIGURE_DURATIONS);
	begin(scrape, "profbpf_data_wait_seconds_total", "counter",
	      "Time in a DataLoader's fetch.");
	put_phases(scrape, FIGURE_DATA);
	begin(scrape, "profbpf_backward_seconds_total", "counter",
	      "Time in backward, with its waits for other ranks.");
	put_phases(scrape, FIGURE_BACKWARD);
	for (size_t family = 0; family < ARRAY_SIZE(OF_TRAINERS); family++) {
		const char *name = OF_TRAINERS[family].name;

		begin(scrape, name, ends_with(name, "_total") ? "counter" : "gauge",
		      OF_TRAINERS[family].help);
		for (size_t i = 0; i < scrape->trainers.count; i++)
			put(scrape, "", scrape->labels.items[i], "",
			    OF_TRAINERS[family].read(scrape->trainers.items[i]));
	}
	begin(scrape, "profbpf_gpu_memory_bytes", "gauge", "The trainer's memory on the GPU.");
	put_gpus(scrape, true);
	begin(scrape, "profbpf_gpu_utilization_ratio", "gauge",
	      "The trainer's use of the GPU, as NVML samples it.");
	put_gpus(scrape, false);
}

static double cpu_seconds(int who)
{
	struct rusage usage = {0};

	getrusage(who, &usage);
	return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
	       (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

static void write_own_cost(struct scrape *scrape)
{
	cleanup_fd int fds = open("/proc/self/fd", O_PATH | O_CLOEXEC);
	cleanup(messages_free) messages names = {0};
	cleanup_free char *sizes = NULL;

	io_list_directory(fds, false, &names);
	io_read_file(AT_FDCWD, "/proc/self/statm", 4096, &sizes, NULL);
	put_alone(scrape, "process_cpu_seconds_total", "The service's CPU time.",
		  cpu_seconds(RUSAGE_SELF));
	put_alone(scrape, "profbpf_children_cpu_seconds_total",
		  "CPU time of its captures, searches and uploads.", cpu_seconds(RUSAGE_CHILDREN));
	put_alone(scrape, "process_resident_memory_bytes", "The service's resident memory.",
		  sizes ? strtod(strchrnul(sizes, ' '), NULL) * getpagesize() : NAN);
	put_alone(scrape, "process_open_fds", "The service's open descriptors.",
		  (double)names.count - 2); /* that listing them took */
}

static void write_service(struct scrape *scrape, const struct service *service)
{
	begin(scrape, "profbpf_build_info", "gauge", "1, with the version.");
	put(scrape, "", "version=\"" PROFBPF_VERSION "\"", "", 1);
	begin(scrape, "profbpf_captures_total", "counter", "Captures and dumps that have ended.");
	for (int reason = 0; reason < ORDER_REASONS; reason++) {
		cleanup_free char *label = xasprintf("reason=\"%s\"", ORDER_REASON_NAMES[reason]);

		put(scrape, "", label, ",result=\"stored\"",
		    (double)service->orders.stored[reason]);
		put(scrape, "", label, ",result=\"failed\"",
		    (double)service->orders.failed[reason]);
	}
	put_alone(scrape, "profbpf_trainers", "Trainers on the node.",
		  (double)scrape->trainers.count);
	put_alone(scrape, "profbpf_skipped_captures_total",
		  "Periodic captures that were due while another ran.",
		  (double)service->sampling.skipped);
	put_alone(scrape, "profbpf_watch_failures_total",
		  "Attempts to watch a process that failed.", (double)service->node.failures);
	put_alone(scrape, "profbpf_stored_bytes", "Size of the stored captures.",
		  (double)service->store.bytes);
	put_alone(scrape, "profbpf_evicted_captures_total",
		  "Captures removed for their age or size.", (double)service->store.evicted);
	put_alone(scrape, "profbpf_upload_failures_total",
		  "Uploads that failed, and will be tried again.",
		  (double)service->shipper.failures);
	put_alone(scrape, "profbpf_refused_requests_total", "Requests refused for who sent them.",
		  (double)service->refused);
	write_own_cost(scrape);
}

void metrics_write(FILE *out, struct service *service)
{
	struct scrape scrape = {out, &service->node,
				.trainers = listing_collect(&service->node, false)};

	for (size_t i = 0; i < scrape.trainers.count; i++)
		vec_push(&scrape.labels, labels_of(scrape.trainers.items[i]));
	write_trainers(&scrape);
	write_service(&scrape, service);
	vec_free(&scrape.trainers);
	messages_free(&scrape.labels);
}
