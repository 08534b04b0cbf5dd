/*
 * Each loop is written as its markers: N a fetch, S an optimizer's step, B backward, L the chosen
 * label, o another label, r a seed, and '_' a pause. "S(B)" nests. The lower-case n, s and b are
 * on another thread. '|' marks where a step must begin.
 */
#include <ctype.h>

#include "base/clock.h"
#include "capture/steps.h"
#include "unit.h"

#define LONGEST 128

struct player {
	struct steps *steps;
	uint64_t time_ns;
	struct marker_event open[8];
	size_t depth;
	bool boundary_at[LONGEST];
};

static void on_boundary(void *context, struct moment at, struct step_role role)
{
	(void)role;
	((struct player *)context)->boundary_at[at.spool_offset] = true;
}

static void on_revise(void *context, struct step_role role)
{
	(void)context, (void)role;
}

static void on_restart(void *context)
{
	memset(((struct player *)context)->boundary_at, 0, LONGEST);
}

static void feed(struct player *player, struct marker_event *event, size_t position, bool is_end)
{
	player->time_ns += 10 * NS_PER_US;
	event->at = (struct moment){player->time_ns, position};
	event->is_end = is_end;
	if (!is_end)
		event->begin_ns = player->time_ns;
	steps_feed(player->steps, event);
}

static void play(struct player *player, const char *markers)
{
	static const char LETTERS[] = "NSBLor";

	for (size_t i = 0; markers[i]; i++) {
		bool is_other = strchr("nsb", markers[i]);
		const char *letter = strchr(LETTERS, is_other ? toupper(markers[i]) : markers[i]);
		struct marker_event event = {.tid = is_other ? 2 : 1};

		if (markers[i] == '_')
			player->time_ns += 20 * NS_PER_MS;
		if (markers[i] == ')')
			feed(player, &player->open[--player->depth], i + 1, true);
		if (!letter)
			continue;
		event.kind = (uint8_t)(1 << (letter - LETTERS));
		for (size_t outer = 0; outer < player->depth; outer++)
			event.inside |=
				player->open[outer].tid == event.tid ? player->open[outer].kind : 0;
		feed(player, &event, i, false);
		if (markers[i + 1] == '(')
			player->open[player->depth++] = event;
		else if (markers[i] != 'r')
			feed(player, &event, i + 1, true);
	}
	steps_flush(player->steps);
}

static void check(enum step_mode mode, const char *expected)
{
	struct player player = {.time_ns = 1};
	char markers[LONGEST] = "", found[2 * LONGEST] = "";

	for (const char *at = expected; *at; at++) {
		if (*at != '|')
			markers[strlen(markers)] = *at;
	}
	player.steps = steps_create(
		(struct step_choice){.mode = mode, .name = "name"},
		(struct steps_listener){on_boundary, on_revise, on_restart, &player, NULL});
	play(&player, markers);
	steps_destroy(&player.steps);
	for (size_t i = 0; i <= strlen(markers); i++) {
		if (player.boundary_at[i])
			found[strlen(found)] = '|';
		found[strlen(found)] = markers[i];
	}
	assert_string_equal(found, expected);
}

TEST(loops_with_a_loader_step_by_batch)
{
	check(STEP_AUTO, "|NoBS|NoBS|NrNoBS|N");  /* plain, across an epoch's end */
	check(STEP_AUTO, "BS|NoBS|N");		  /* attached in mid-step */
	check(STEP_AUTO, "|NB|NBSo|NB|NBSo");	  /* accumulation */
	check(STEP_AUTO, "oBS|NoBSoBS|NoBSoBS");  /* a GAN */
	check(STEP_AUTO, "|NS(oBoB)|NS(oB)");	  /* LBFGS, Lightning */
	check(STEP_AUTO, "|NoBS(S)|NoBS(S)");	  /* a subclass */
	check(STEP_AUTO, "|NB(SoSo)|NB(SoSo)");	  /* optimizer in backward */
	check(STEP_AUTO, "|NoB|NoBS|NoB");	  /* GradScaler, compiled optimizers */
	check(STEP_AUTO, "|NNoBS|NNoBS");	  /* zipped loaders */
	check(STEP_AUTO, "BBS|NNBBS|NNBBS");	  /* Hugging Face */
	check(STEP_AUTO, "|NBS|N_N_N_NBS|NBS");	  /* validation */
	check(STEP_AUTO, "|N(NN)BS|N(NN)BS");	  /* a loader inside a dataset */
	check(STEP_AUTO, "|o(o(N)BS)|o(o(N)BS)"); /* labels around the fetch */
	check(STEP_AUTO, "o(BS|NBS|NBS)o|NBS");	  /* a label around the epoch */
}

TEST(loops_without_one_step_by_update_or_backward)
{
	check(STEP_AUTO, "oBS|oBS|oBS|");
	check(STEP_AUTO, "nonBS|noBnS|oBS|"); /* a prefetch thread */
	check(STEP_AUTO, "BBS|BBS|");
	check(STEP_AUTO, "BSS|BSS|");
	check(STEP_AUTO, "Bo(S)|oBo(S)|o");
	check(STEP_AUTO, "S(NB)|S(NB)|");
	check(STEP_AUTO, "S|S|S|");
	check(STEP_AUTO, "oB|oB(B)|oB|");
	check(STEP_AUTO, "B(SS)|B(SS)|");
}

TEST(inference_drops_exhausted_fetches)
{
	check(STEP_AUTO, "|N_|N_|Nr_N_|N_"); /* the pause after the seed is workers starting */
	check(STEP_AUTO, "|N_|N_|NN_|N_");   /* persistent workers draw no seed */
	check(STEP_AUTO, "|N_|N_r|N_|N_");   /* Lightning makes no exhausted fetch */
	check(STEP_AUTO, "ooo");
}

TEST(steps_follow_a_loop_to_another_thread)
{
	check(STEP_AUTO, "|NBS|NBS|nbs|nbs|nbs|NBS|NBS|NBS");
	check(STEP_OPTIMIZER, "BS|BS|bs|bs|bs|BS|BS|BS|");
	check(STEP_AUTO, "|N_|N_|n_|n_|n_|N_|N_|N_");
	check(STEP_OPTIMIZER, "BS|bsBS|bsbsbsbsBS|");	  /* both train, at different paces */
	check(STEP_AUTO, "|NBSn_n_n_n_n_n_n_n_n_n_|NBS"); /* it only evaluates */
	check(STEP_AUTO, "|NBS|NnbsBSnbs|NBS");		  /* both train at once */
	check(STEP_BACKWARD, "B|B(bbbbbbbbbb)|B|");	  /* backward's own helper */
}

TEST(the_rule_can_be_chosen)
{
	check(STEP_OPTIMIZER, "NBNBS|oNBNBS|o");
	check(STEP_OPTIMIZER, "NB(SoS)|NB(SoS)|");
	check(STEP_OPTIMIZER, "NoBS|oBS|N");
	check(STEP_BACKWARD, "NB|NB|SNB|");
	check(STEP_BATCH, "oBSoBS");
	check(STEP_LABEL, "NB|L(NBSL)NBS|L");
}

TEST(a_rule_fixed_during_validation_follows_training)
{
	struct player player = {.time_ns = 1};

	player.steps = steps_create(
		(struct step_choice){0},
		(struct steps_listener){on_boundary, on_revise, on_restart, &player, NULL});
	play(&player, "N_N_");
	steps_freeze(player.steps);
	assert_non_null(strstr(steps_rule(player.steps), "no backward"));
	play(&player, "NBS");
	assert_null(strstr(steps_rule(player.steps), "no backward"));
	steps_destroy(&player.steps);
}

TEST(labels_are_told_apart)
{
	struct steps *steps =
		steps_create((struct step_choice){.mode = STEP_LABEL, .name = "iter*"},
			     (struct steps_listener){0});

	assert_int_equal(steps_classify(steps, "iter 7", 6), MARKER_CHOSEN);
	assert_int_equal(steps_classify(steps, "iter", 3), MARKER_OTHER);
	assert_int_equal(steps_classify(steps, "Optimizer.step#SGD.step", 23), MARKER_UPDATE);
	assert_int_equal(steps_classify(steps, "Optimizer.zero_grad#SGD", 23), MARKER_OTHER);
	steps_destroy(&steps);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(loops_with_a_loader_step_by_batch),
		cmocka_unit_test(loops_without_one_step_by_update_or_backward),
		cmocka_unit_test(inference_drops_exhausted_fetches),
		cmocka_unit_test(steps_follow_a_loop_to_another_thread),
		cmocka_unit_test(the_rule_can_be_chosen),
		cmocka_unit_test(a_rule_fixed_during_validation_follows_training),
		cmocka_unit_test(labels_are_told_apart),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
