/* The agent's ring of CUPTI's records, as far as a trace. The input wraps around its end. */
#include "capture/gpu/reader.h"
#include "fuzz.h"

#define BEFORE_THE_END 60

FUZZ()
{
	static struct agent_memory memory;
	cleanup(process_close) struct process process;
	cleanup(gpu_reader_deinit) struct gpu_reader reader = {.process = &process};
	cleanup(recording_free) struct recording *recording = recording_of_one_step();
	cleanup_fd int spool = empty_file();

	REQUIRE(!process_open(&process, getpid()) && !gpu_reader_begin(&reader, &memory));
	reader.read = GPU_RING_BYTES - BEFORE_THE_END;
	for (size_t i = 0; i < size; i++)
		memory.gpu_ring[(reader.read + i) % GPU_RING_BYTES] = data[i];
	memory.gpu.written = reader.read + size;
	gpu_reader_read(&reader);
	REQUIRE(reader.read == memory.gpu.written);

	recording->spool = spool;
	gpu_reader_hand_over(&reader, recording);
	render_to_nowhere(recording);
	return 0;
}
