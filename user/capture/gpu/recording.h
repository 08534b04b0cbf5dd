/* The GPU's part of a recording. */
#pragma once

#include "base/names.h"
#include "gpu_records.h"
#include "records.h"
#include "target/kernel_names.h"

/* One of CUPTI's events. The header's time is when we read it. A call ends before `details`. */
struct spool_gpu {
	struct rec_header header;
	uint64_t start, end; /* on CUPTI's clock */
	uint32_t correlation;
	uint32_t name; /* in the catalog; or CUPTI's number for the sort of copy or synchronisation
			*/
	uint32_t kind; /* enum gpu_record_kind */
	uint32_t callback_id;
	struct gpu_details details;
};

struct clock_sample {
	uint64_t cupti_time, time_ns;
};

typedef VEC(struct clock_sample) clock_samples;

/* What CUPTI's events refer to. A zeroed one is empty. */
struct gpu_catalog {
	uint32_t version;
	struct names names;
	VEC(struct gpu_device) devices; /* their names are numbers in `names` */
	struct map context_devices;	/* by context plus 1 */
};

struct gpu_recording {
	const struct gpu_catalog *catalog; /* NULL unless CUPTI recorded the window */
	bool is_pending;		   /* its last records are still to come */
	int spool;
	uint64_t spool_begin, spool_end;
	uint64_t spool_shared; /* from here on, the next window may need the records too */
	clock_samples clock;

	const struct kernel_libraries *kernel_libraries; /* or NULL */
};
