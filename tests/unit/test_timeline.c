#include "analysis/op_stats.h"
#include "base/io.h"
#include "capture/spool.h"
#include "timeline/timeline.h"
#include "unit.h"

#define LOOP 1

/* A window from 100 to 400, with operators a, b and c. */
struct rig {
	struct spool spool;
	struct names operators;
	struct recording recording;
	struct timeline timeline;
	int scratch;
};

static struct rig *rig_create(void)
{
	struct rig *rig = xcalloc(1, sizeof(*rig));

	assert_int_equal(spool_open(&rig->spool), 0);
	for (const char *name = "abc"; *name; name++)
		names_add(&rig->operators, name, 1);
	rig->scratch = io_open_scratch();
	rig->recording = (struct recording){.window = 1,
					    .begin.time_ns = 100,
					    .end.time_ns = 400,
					    .spool = rig->spool.fd,
					    .operators = &rig->operators,
					    .loop_tid = LOOP};
	return rig;
}

static void rig_destroy(struct rig **rig)
{
	timeline_deinit(&(*rig)->timeline);
	vec_free(&(*rig)->recording.steps);
	names_free(&(*rig)->operators);
	spool_close(&(*rig)->spool);
	close((*rig)->scratch);
	free(*rig);
}

#define RIG cleanup(rig_destroy) struct rig *rig = rig_create()

static void hit(struct rig *rig, enum spool_kind kind, char name, uint64_t time_ns, uint64_t sp)
{
	struct spool_frame frame = {
		{sizeof(frame), kind, LOOP, time_ns}, sp, (uint32_t)(name - 'a'), 0};

	spool_append(&rig->spool, &frame.header);
}

static void label(struct rig *rig, uint32_t tid, const char *name, uint64_t begin_ns,
		  uint64_t end_ns)
{
	spool_append_span(&rig->spool,
			  (struct spool_span){.header = {.tid = tid, .time_ns = end_ns},
					      .begin_ns = begin_ns,
					      .name_length = (uint16_t)strlen(name)},
			  name, NULL, 0);
}

static void add_steps(struct rig *rig)
{
	for (uint64_t i = 0; i < 3; i++)
		vec_push(&rig->recording.steps,
			 (struct step){i, 100 + 100 * i, 200 + 100 * i, .whole = true});
}

static void build(struct rig *rig)
{
	spool_flush(&rig->spool);
	rig->recording.spool_end = rig->spool.stored;
	assert_int_equal(timeline_init(&rig->timeline, &rig->recording, rig->scratch), 0);
}

/* A dot per level, the name's last letter, the times; then < > cut, + continued, ! threw. */
static void expect(struct rig *rig, const char *expected)
{
	cleanup_free char *found = NULL;
	size_t size;
	FILE *out = open_memstream(&found, &size);

	build(rig);
	for (struct span span; timeline_next(&rig->timeline, &span) > 0;) {
		const struct name *name = names_get(&rig->timeline.names, span.name);

		fprintf(out, "%.*s%c:%d-%d", (int)span.depth, "........",
			name->text[name->length - 1], (int)span.begin_ns, (int)span.end_ns);
		for (int bit = 0; bit < 4; bit++)
			fprintf(out, "%.*s", span.flags >> bit & 1, &"<>+!"[bit]);
		fputc(' ', out);
	}
	fclose(out);
	assert_string_equal(found, expected);
}

TEST(a_handler_ends_the_frames_below_it)
{
	RIG;

	hit(rig, SPOOL_ENTER, 'a', 110, 900);
	hit(rig, SPOOL_ENTER, 'b', 120, 800);
	hit(rig, SPOOL_ENTER, 'c', 130, 700);
	hit(rig, SPOOL_UNWIND, 'a', 140, 800);
	hit(rig, SPOOL_ENTER, 'c', 150, 600); /* deeper than the dead frames, yet not inside them */
	hit(rig, SPOOL_EXIT, 'c', 160, 550);
	hit(rig, SPOOL_EXIT, 'a', 170, 850);
	expect(rig, "a:110-170 .b:120-140! ..c:130-140! .c:150-160 ");
}

TEST(without_a_handler_the_stack_pointer_ends_them)
{
	RIG;

	hit(rig, SPOOL_ENTER, 'a', 110, 900);
	hit(rig, SPOOL_ENTER, 'b', 120, 800);
	hit(rig, SPOOL_ENTER, 'a', 200, 900);
	hit(rig, SPOOL_EXIT, 'a', 210, 850);
	expect(rig, "a:110-121> .b:120-121> a:200-210 ");
}

TEST(frames_open_at_either_edge_are_cut)
{
	RIG;

	hit(rig, SPOOL_ENTER, 'c', 110, 700);
	hit(rig, SPOOL_EXIT, 'c', 120, 650);
	hit(rig, SPOOL_EXIT, 'b', 130, 750);
	hit(rig, SPOOL_EXIT, 'a', 140, 850);
	hit(rig, SPOOL_ENTER, 'a', 390, 900);
	hit(rig, SPOOL_ENTER, 'b', 410, 800);
	expect(rig, "a:100-140< .b:100-130< ..c:110-120 a:390-400> ");
}

TEST(an_exit_after_a_gap_is_not_paired_across_it)
{
	RIG;
	struct spool_gap gap = {{sizeof(gap), SPOOL_GAP, 0, 300}, .since_ns = 120, .lost = 7};

	hit(rig, SPOOL_ENTER, 'a', 110, 900);
	spool_append(&rig->spool, &gap.header);
	hit(rig, SPOOL_EXIT, 'a', 300, 850);
	expect(rig, "a:110-120> ");
	assert_int_equal(rig->timeline.lost_events, 7);
}

TEST(labels_are_split_at_step_edges_on_the_loop_thread_only)
{
	RIG;

	add_steps(rig);
	label(rig, LOOP, "x", 50, 250);
	label(rig, 2, "y", 150, 450);
	expect(rig, "0:100-200 .x:100-200< 1:200-300 .x:200-250+ 2:300-400 y:150-400> ");
}

TEST(interleaved_labels_are_split_to_nest)
{
	RIG;

	label(rig, LOOP, "x", 110, 200);
	label(rig, LOOP, "y", 150, 250);
	hit(rig, SPOOL_ENTER, 'a', 210, 900);
	hit(rig, SPOOL_EXIT, 'a', 220, 850);
	expect(rig, "x:110-200 .y:150-200 y:200-250+ .a:210-220 ");
}

TEST(any_labels_nest_and_keep_their_time)
{
	for (uint64_t seed = 1; seed <= 50; seed++) {
		RIG;
		uint64_t random = seed, expected_ns = 0, found_ns = 0, calls = 0, ends[256];

		add_steps(rig);
		for (int i = 0; i < 60; i++) {
			uint64_t begin = 100 + next_random(&random, 299),
				 end = begin + 1 + next_random(&random, 400 - begin);

			label(rig, 1 + (uint32_t)next_random(&random, 2), "x", begin, end);
			expected_ns += end - begin;
		}
		build(rig);
		for (struct span span; timeline_next(&rig->timeline, &span) > 0;) {
			assert_true(!span.depth || span.end_ns <= ends[span.depth - 1]);
			assert_int_equal(span.kind == SPAN_STEP, span.tid == LOOP && !span.depth);
			ends[span.depth] = span.end_ns;
			found_ns += span.kind == SPAN_LABEL ? span.end_ns - span.begin_ns : 0;
			calls += span.kind == SPAN_LABEL && !(span.flags & SPAN_CONTINUED);
		}
		assert_int_equal(found_ns, expected_ns);
		assert_int_equal(calls, 60);
	}
}

static void check_row(const struct op_row *row, const char *name, uint64_t count, uint64_t self_ns,
		      uint64_t total_ns)
{
	assert_string_equal(row->name.text, name);
	assert_int_equal(row->totals.count, count);
	assert_int_equal(row->totals.self_ns, self_ns);
	assert_int_equal(row->totals.total_ns, total_ns);
}

TEST(an_only_child_with_the_same_name_is_no_call)
{
	RIG;
	cleanup(op_stats_deinit) struct op_stats stats;

	/* x(x(x(z))) counts once; y(y, z) counts y twice. */
	label(rig, LOOP, "x", 100, 200);
	label(rig, LOOP, "x", 110, 190);
	label(rig, LOOP, "x", 120, 180);
	label(rig, LOOP, "z", 130, 140);
	label(rig, LOOP, "y", 300, 350);
	label(rig, LOOP, "y", 310, 320);
	label(rig, LOOP, "z", 330, 335);
	build(rig);
	op_stats_init(&stats, &rig->timeline, (struct op_grouping){0});
	for (struct span span; timeline_next(&rig->timeline, &span) > 0;)
		op_stats_add(&stats, &span, (struct work){0});
	op_stats_finish(&stats, SORT_SELF_TIME);

	assert_int_equal(stats.rows.count, 3);
	check_row(&stats.rows.items[0], "x", 1, 90, 100);
	check_row(&stats.rows.items[1], "y", 2, 45, 60);
	check_row(&stats.rows.items[2], "z", 2, 15, 15);
	assert_int_equal(stats.all_self_ns, 150);
}

/* Each moment is the self time of the operator that is innermost then, however its frames end. */
TEST(any_calls_have_the_self_times_of_a_count_by_moments)
{
	for (uint64_t seed = 1; seed <= 300; seed++) {
		RIG;
		cleanup(op_stats_deinit) struct op_stats stats;
		uint64_t random = seed, self_ns[3] = {0}, depth = 0, all_ns = 0;
		char open[300];

		for (uint64_t now_ns = 100; now_ns < 400; now_ns++) {
			uint64_t choice = next_random(&random, 20);

			if (choice < 6) {
				open[depth] = (char)('a' + next_random(&random, 3));
				hit(rig, SPOOL_ENTER, open[depth], now_ns, 100000 - 100 * depth);
				depth++;
			} else if (choice < 11 && depth) {
				depth--;
				hit(rig, SPOOL_EXIT, open[depth], now_ns,
				    100000 - 100 * depth - 50);
			} else if (choice == 11 && depth) {
				depth = next_random(&random, depth);
				hit(rig, SPOOL_UNWIND, 'a', now_ns, 100000 - 100 * depth);
			}
			if (depth)
				self_ns[open[depth - 1] - 'a']++;
		}
		build(rig);
		op_stats_init(&stats, &rig->timeline, (struct op_grouping){0});
		for (struct span span; timeline_next(&rig->timeline, &span) > 0;)
			op_stats_add(&stats, &span, (struct work){0});
		op_stats_finish(&stats, SORT_SELF_TIME);
		vec_for_each (row, &stats.rows) {
			assert_int_equal(row->totals.self_ns, self_ns[row->name.text[0] - 'a']);
			assert_true(row->totals.self_ns <= row->totals.total_ns);
			all_ns += row->totals.self_ns;
		}
		assert_int_equal(all_ns, self_ns[0] + self_ns[1] + self_ns[2]);
	}
}

static void cuda_hit(struct rig *rig, enum site_role role, const char *function, uint64_t time_ns,
		     uint64_t sp)
{
	struct rec_cuda record = {.header = {sizeof(record), SPOOL_CUDA, LOOP, time_ns},
				  .function = (uint16_t)cuda_function_of(function),
				  .role = role,
				  .sp = sp};

	spool_append(&rig->spool, &record.header);
}

TEST(cuda_calls_are_one_event_each)
{
	RIG;

	cuda_hit(rig, SITE_CUDA_EXIT, "cuMemcpyHtoD", 110, 50);
	cuda_hit(rig, SITE_CUDA_EXIT, "cudaMemcpy", 120, 90);
	cuda_hit(rig, SITE_CUDA_ENTER, "cudaMemset", 130, 90);
	cuda_hit(rig, SITE_CUDA_ENTER, "cuMemsetD8", 140, 50);
	cuda_hit(rig, SITE_CUDA_EXIT, "cuMemsetD8", 150, 50);
	cuda_hit(rig, SITE_CUDA_EXIT, "cudaMemset", 160, 90);
	cuda_hit(rig, SITE_CUDA_ENTER, "cuLaunchKernelEx", 170, 50);
	cuda_hit(rig, SITE_CUDA_EXIT, "cuLaunchKernelEx", 180, 40);
	cuda_hit(rig, SITE_CUDA_EXIT, "cuLaunchKernelEx", 190, 50);
	cuda_hit(rig, SITE_CUDA_ENTER_ONLY, "cudaLaunchKernel", 200, 90);
	cuda_hit(rig, SITE_CUDA_ENTER, "cuLaunchKernel", 210, 50);
	cuda_hit(rig, SITE_CUDA_EXIT, "cuLaunchKernel", 220, 50);
	cuda_hit(rig, SITE_CUDA_ENTER, "cudaFree", 300, 90);
	expect(rig, "y:100-120< t:130-160 x:170-190 l:200-210> e:300-400> ");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_calls_have_the_self_times_of_a_count_by_moments),
		cmocka_unit_test(cuda_calls_are_one_event_each),
		cmocka_unit_test(a_handler_ends_the_frames_below_it),
		cmocka_unit_test(without_a_handler_the_stack_pointer_ends_them),
		cmocka_unit_test(frames_open_at_either_edge_are_cut),
		cmocka_unit_test(an_exit_after_a_gap_is_not_paired_across_it),
		cmocka_unit_test(labels_are_split_at_step_edges_on_the_loop_thread_only),
		cmocka_unit_test(interleaved_labels_are_split_to_nest),
		cmocka_unit_test(any_labels_nest_and_keep_their_time),
		cmocka_unit_test(an_only_child_with_the_same_name_is_no_call),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
