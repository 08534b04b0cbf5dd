/* The writer here stands in for bpf/ring.h, so that it can be stopped half way. */
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "capture/ring_reader.h"
#include "unit.h"

#define CAPACITY (32U << 10)

struct rig {
	struct ring_reader reader;
	uint32_t claimed, read;
	bool keeps_coming;
};

/* It is numbered by `tid`, and filled with that number. */
static struct rec_header *claim(struct rig *rig, uint16_t size)
{
	struct ring *ring = rig->reader.ring;
	uint8_t *place = ring->bytes + ring->head % CAPACITY;

	if (ring->used + ring_room_for(size) > CAPACITY)
		return NULL;
	ring->used += ring_room_for(size);
	ring->head += ring_room_for(size);
	assert_true(!place[0] && memcmp(place, place + 1, size - 1U) == 0);
	memset(place, (uint8_t)rig->claimed, size);
	return memcpy(place, &(struct rec_header){size, REC_STACK, rig->claimed++, 0},
		      sizeof(struct rec_header));
}

static void submit(struct rec_header *record)
{
	record->kind |= RING_READY >> 16;
}

static void check_record(void *context, const struct rec_header *record)
{
	struct rig *rig = context;

	assert_int_equal(record->kind, REC_STACK);
	assert_int_equal(record->tid, rig->read++);
	assert_int_equal(((const uint8_t *)record)[record->size - 1], (uint8_t)record->tid);
	if (rig->keeps_coming)
		submit(claim(rig, 32));
}

static int open_rig(void **state)
{
	struct rig *rig = *state = xcalloc(1, sizeof(*rig));
	cleanup_fd int fd = memfd_create("ring", 0);

	rig->reader =
		(struct ring_reader){.capacity = CAPACITY, .handler = check_record, .context = rig};
	return ftruncate(fd, RING_MAP_BYTES(CAPACITY)) || ring_reader_open(&rig->reader, fd);
}

static int close_rig(void **state)
{
	ring_reader_close(&((struct rig *)*state)->reader);
	free(*state);
	return 0;
}

static void records_of_any_size_come_whole_lap_after_lap(void **state)
{
	struct rig *rig = *state;
	uint64_t seed = 1;

	for (int lap = 0; lap < 1000; lap++) {
		uint64_t spread = lap % 2 ? 100 : RING_LARGEST_RECORD - 16;

		for (struct rec_header *record;
		     (record = claim(rig, (uint16_t)(17 + next_random(&seed, spread))));)
			submit(record);
		assert_true(ring_reader_drain(&rig->reader, NEVER));
		assert_int_equal(rig->read, rig->claimed);
		assert_int_equal(rig->reader.ring->used, 0);
	}
}

static void an_unfinished_record_holds_back_those_behind_it(void **state)
{
	struct rig *rig = *state;

	submit(claim(rig, 32));

	struct rec_header *unfinished = claim(rig, 32);

	submit(claim(rig, 32));
	assert_false(ring_reader_drain(&rig->reader, NEVER));
	assert_int_equal(rig->read, 1);
	assert_int_equal(rig->reader.ring->used, 64);
	submit(unfinished);
	assert_true(ring_reader_drain(&rig->reader, NEVER));
	assert_int_equal(rig->read, 3);
}

static void a_drain_ends_at_its_deadline_or_with_what_was_there(void **state)
{
	struct rig *rig = *state;

	for (int i = 0; i < 5; i++)
		submit(claim(rig, 32));
	assert_false(ring_reader_drain(&rig->reader, 0));
	assert_int_equal(rig->read, 1);
	rig->keeps_coming = true;
	assert_true(ring_reader_drain(&rig->reader, NEVER));
	assert_int_equal(rig->read, 5);
}

static void a_child_does_not_have_the_ring(void **state)
{
	const struct rig *rig = *state;
	pid_t child = fork();
	int status;

	if (!child)
		_exit(msync(rig->reader.ring, 1, MS_ASYNC) ? 0 : 1);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_int_equal(msync(rig->reader.ring, 1, MS_ASYNC), 0);
}

#define WITH_RIG(test) cmocka_unit_test_setup_teardown(test, open_rig, close_rig)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_RIG(records_of_any_size_come_whole_lap_after_lap),
		WITH_RIG(an_unfinished_record_holds_back_those_behind_it),
		WITH_RIG(a_drain_ends_at_its_deadline_or_with_what_was_there),
		WITH_RIG(a_child_does_not_have_the_ring),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
