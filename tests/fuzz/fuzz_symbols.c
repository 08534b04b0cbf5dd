/* A process's memory, from address 0, which seeds.py lays out as a program and its environment. */
#include "fuzz.h"
#include "target/environment.h"

FUZZ()
{
	cleanup_fd int memory = file_of(data, size);
	struct process process = {.memory = memory, .dir = -1};
	cleanup(mappings_free) struct mappings mappings = {0};
	cleanup(environment_free) struct environment environment;

	vec_push(&mappings.list, (struct mapping){0, size, 0, 1, "r-xp", "/program"});
	environment_read(&environment, &process, &mappings);
	environment_get(&environment, "RANK");
	return 0;
}
