/* The little of NVIDIA's management library that is used. Tests assert it against nvml.h. */
#pragma once

#define NVML_LIBRARY "libnvidia-ml.so.1"
#define NVML_OK 0
#define NVML_NO_SAMPLES 6

struct nvml_process {
	unsigned pid;
	unsigned long long memory_bytes;
	unsigned instances[2];
};

struct nvml_sample {
	unsigned pid;
	unsigned long long time_us;
	unsigned busy_percent, others[3];
};
