/* Compiles only if our declarations agree with NVIDIA's header. */
#include <nvml.h>
#include <stddef.h>

#include "fleet/nvml.h"

#define SAME(ours, our_field, theirs, their_field)                                                 \
	_Static_assert(sizeof(struct ours) == sizeof(theirs) &&                                    \
			       offsetof(struct ours, our_field) == offsetof(theirs, their_field),  \
		       #their_field)

SAME(nvml_process, pid, nvmlProcessInfo_t, pid);
SAME(nvml_process, memory_bytes, nvmlProcessInfo_t, usedGpuMemory);
SAME(nvml_sample, pid, nvmlProcessUtilizationSample_t, pid);
SAME(nvml_sample, time_us, nvmlProcessUtilizationSample_t, timeStamp);
SAME(nvml_sample, busy_percent, nvmlProcessUtilizationSample_t, smUtil);

_Static_assert(NVML_OK == NVML_SUCCESS && NVML_NO_SAMPLES == NVML_ERROR_NOT_FOUND, "statuses");
_Static_assert((unsigned long long)NVML_VALUE_NOT_AVAILABLE == ~0ULL, "unknown memory");
_Static_assert(sizeof(&nvmlInit_v2) + sizeof(&nvmlDeviceGetCount_v2) +
		       sizeof(&nvmlDeviceGetHandleByIndex_v2) +
		       sizeof(&nvmlDeviceGetComputeRunningProcesses_v3) +
		       sizeof(&nvmlDeviceGetProcessUtilization),
	       "functions");
