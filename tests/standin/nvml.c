/* Stands in for NVML on two GPUs. Each line of $STANDIN_NVML is "gpu pid bytes percent". */
#include <stdio.h>
#include <stdlib.h>

#include "fleet/nvml.h"

#define NOT_SUPPORTED 3

int nvmlInit_v2(void);
int nvmlDeviceGetCount_v2(unsigned *count);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device);
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count,
					    struct nvml_process *list);
int nvmlDeviceGetProcessUtilization(void *device, struct nvml_sample *list, unsigned *count,
				    unsigned long long since_us);

static unsigned devices[] = {0, 1};

int nvmlInit_v2(void)
{
	return getenv("STANDIN_NVML") ? NVML_OK : NOT_SUPPORTED;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
	*count = 2;
	return NVML_OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device)
{
	*device = &devices[index];
	return NVML_OK;
}

/* Either list may be NULL. */
static unsigned fill(const unsigned *device, struct nvml_process *processes,
		     struct nvml_sample *samples)
{
	unsigned count = 0;

	for (char *rest = getenv("STANDIN_NVML"); rest && *rest;) {
		unsigned long long gpu = strtoull(rest, &rest, 10), pid = strtoull(rest, &rest, 10),
				   bytes = strtoull(rest, &rest, 10),
				   percent = strtoull(rest, &rest, 10);

		if (gpu == *device && processes)
			processes[count++] = (struct nvml_process){(unsigned)pid, bytes, {0}};
		if (gpu == *device && samples && percent)
			samples[count++] =
				(struct nvml_sample){(unsigned)pid, 1, (unsigned)percent, {0}};
	}
	return count;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count,
					    struct nvml_process *list)
{
	*count = fill(device, list, NULL);
	return NVML_OK;
}

int nvmlDeviceGetProcessUtilization(void *device, struct nvml_sample *list, unsigned *count,
				    unsigned long long since_us)
{
	(void)since_us;
	*count = fill(device, NULL, list);
	return *count ? NVML_OK : NVML_NO_SAMPLES;
}
