/* Why the steps are slow. It holds copies of all it names, so it outlives its timeline. */
#pragma once

#include "analysis/op_stats.h"
#include "analysis/summary.h"
#include "analysis/tally.h"

struct report_step {
	struct step step;
	struct step_times times;
};

/* One that is not known trains if it has a backward pass. */
static inline const char *report_phase_of(const struct report_step *step)
{
	return phase_name(!step->step.phase && step->times.parts_ns[PART_BACKWARD]
				  ? PHASE_TRAIN
				  : step->step.phase);
}

struct finding {
	enum cause cause;
	uint64_t cost_ns, bytes; /* per step; the second of memory that grows */
	char *line;		 /* or NULL */
	char *detail;		 /* what was seen, and what to try */
};

/* A step that took far longer than the median. */
struct outlier {
	struct step step;
	const char *what; /* the cause or the part that grew most */
	uint64_t excess_ns;
	char *line; /* or NULL */
};

struct report_row {
	char *name, *shapes; /* the second may be NULL */
	struct op_totals totals;
	struct self_times measured; /* a module has only its whole time, here */
};

typedef VEC(struct report_row) report_rows;

struct report_gpu {
	bool is_present, lacks_kernels;
	uint64_t span_ns, busy_ns, idle_ns[IDLE_COUNT];
	uint64_t collective_ns, overlap_ns;
};

struct report_collective {
	uint64_t end_ns; /* since the epoch */
	uint64_t own_ns; /* less what an earlier one overlaps, as the two share one wait */
	uint64_t step;	 /* that launched it: its number plus 1, or 0 */
};

/* What a saved trace turned out to hold beside times. Each slows the steps that it records. */
struct report_details {
	bool shapes, memory, stacks, python_calls;
};

/* A zeroed one is empty. */
struct report {
	pid_t pid;
	long rank, world_size;
	char *step_rule, *host_name;		    /* the second may be empty */
	uint64_t base_ns, wall_begin_ns, window_ns; /* the first is what its own times count from */
	uint64_t span_count, lost_events, failed_reads;
	uint64_t unrecorded_step_ns, unrecorded_steps;
	struct summary summary;

	VEC(struct report_step) steps;
	size_t divisor; /* of what is per step: the counted whole ones, or 1 for a window with none
			 */
	uint64_t mean_step_ns;
	uint64_t parts_ns[PART_COUNT], states_ns[PART_COUNT][STATE_COUNT]; /* per step */
	char *part_lines[PART_COUNT];
	bool has_states;
	uint64_t gpu_compute_ns;		    /* per step */
	uint64_t behind_profbpf_ns, unexplained_ns; /* per step; see struct tally */
	char *unexplained_line;
	bool is_foreign, from_agent;
	struct report_details details;

	VEC(struct finding) findings; /* costliest first */
	VEC(struct outlier) outliers; /* slowest first */
	struct report_gpu gpu;
	report_rows operators, modules;
	VEC(struct report_collective) collectives;
	collective_ends numbered_collectives; /* times are since the epoch */
	levels memory;			      /* times are from the window's beginning */
	enum memory_place memory_place;
};

/* Both the activity and the operators must be finished. */
void report_init(struct report *report, const struct activity *activity,
		 const struct op_stats *operators, const struct summary *summary);
void report_deinit(struct report *report);

/* Whether the row is of work on a GPU, and not of what launched it. */
static inline bool report_row_is_kernel(const struct report_row *row)
{
	return !row->totals.total_ns && row->totals.self_device_ns;
}

/* Lists the costliest first, and returns how many there are. */
size_t report_top_kernels(const struct report *report, const struct report_row **top, size_t most);

/* NULL for line 0. The caller frees it. */
char *report_copy_line(const struct timeline *timeline, uint32_t line);
