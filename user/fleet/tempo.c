#include "fleet/tempo.h"

#define STRETCH_NS (2 * NS_PER_S)
#define STRETCH_STEPS 5
#define FEWEST_STRETCHES 3
#define SLOW_PERCENT 150
#define PATIENCE_STEPS 10

const double TEMPO_BOUNDS_S[TEMPO_BUCKETS] = {0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
					      1,     2.5,  5,	  10,	30,  60,   120};

static void add_to_totals(struct phase_totals *totals, const struct watched_step *step)
{
	uint64_t duration_ns = step->end_ns - step->begin_ns;

	totals->steps++;
	totals->total_ns += duration_ns;
	totals->data_ns += step->data_ns;
	totals->backward_ns += step->backward_ns;
	totals->knows_data |= step->knows_data;
	for (size_t i = 0; i < TEMPO_BUCKETS; i++)
		totals->buckets[i] += (double)duration_ns <= TEMPO_BOUNDS_S[i] * (double)NS_PER_S;
}

/* A stretch's longest step is left out, as one that saves a checkpoint is no slowdown. */
static void add_to_stretch(struct tempo *tempo, uint64_t duration_ns)
{
	struct step_stretch *stretch = &tempo->current;

	stretch->steps++;
	stretch->total_ns += duration_ns;
	stretch->longest_ns = max_u64(stretch->longest_ns, duration_ns);
	if (stretch->steps < STRETCH_STEPS || stretch->total_ns - stretch->longest_ns < STRETCH_NS)
		return;

	uint64_t mean_ns = (stretch->total_ns - stretch->longest_ns) / (stretch->steps - 1);
	uint64_t usual_ns =
		percentile(tempo->means_ns, min_u64(tempo->stretch_count, TEMPO_STRETCHES), 50);
	bool is_slow =
		tempo->stretch_count >= FEWEST_STRETCHES && 100 * mean_ns > SLOW_PERCENT * usual_ns;

	if (is_slow && !tempo->is_slow)
		tempo->turned_slow_ns = tempo->latest_ns;
	tempo->is_slow = is_slow;
	tempo->means_ns[tempo->stretch_count++ % TEMPO_STRETCHES] = mean_ns;
	tempo->last = *stretch;
	*stretch = (struct step_stretch){0};
}

void tempo_add(struct tempo *tempo, const struct watched_step *step)
{
	uint64_t duration_ns = step->end_ns - step->begin_ns;
	struct meter *meter = &tempo->meter;
	bool is_touched =
		meter->begin_ns && step->end_ns > meter->begin_ns && step->begin_ns < meter->end_ns;

	if (step->phase == PHASE_TRAIN && !tempo->phases[PHASE_TRAIN].steps) {
		tempo->recent_count = tempo->stretch_count = 0;
		tempo->current = (struct step_stretch){0};
	}
	add_to_totals(&tempo->phases[step->phase], step);
	tempo->latest_ns = step->end_ns;
	tempo->phase = step->phase;
	meter->is_done |= meter->begin_ns && step->end_ns >= meter->end_ns;
	if (step->phase != PHASE_TRAIN && tempo->phases[PHASE_TRAIN].steps)
		return;
	tempo->recent_ns[tempo->recent_count % TEMPO_RECENT] = duration_ns;
	tempo->recent_data_ns[tempo->recent_count++ % TEMPO_RECENT] = step->data_ns;
	tempo->knows_data = step->knows_data;
	if (is_touched)
		meter->excess_ns += (double)duration_ns - meter->usual_ns;
	else
		add_to_stretch(tempo, duration_ns);
}

uint64_t tempo_steps(const struct tempo *tempo)
{
	uint64_t steps = 0;

	for (int phase = 0; phase < PHASE_COUNT; phase++)
		steps += tempo->phases[phase].steps;
	return steps;
}

static uint64_t recent_mean(const struct tempo *tempo, const uint64_t *values)
{
	uint64_t count = min_u64(tempo->recent_count, TEMPO_RECENT), sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += values[i];
	return count ? sum / count : 0;
}

uint64_t tempo_step_ns(const struct tempo *tempo)
{
	return percentile(tempo->recent_ns, min_u64(tempo->recent_count, TEMPO_RECENT), 50);
}

uint64_t tempo_data_ns(const struct tempo *tempo)
{
	return recent_mean(tempo, tempo->recent_data_ns);
}

double tempo_data_share(const struct tempo *tempo)
{
	return (double)tempo_data_ns(tempo) /
	       (double)max_u64(1, recent_mean(tempo, tempo->recent_ns));
}

bool tempo_has_stopped(const struct tempo *tempo, uint64_t now_ns, uint64_t patience_ns)
{
	return tempo->latest_ns && now_ns > tempo->latest_ns + patience_ns &&
	       now_ns > tempo->latest_ns + PATIENCE_STEPS * tempo_step_ns(tempo);
}

/* A capture that follows another within one step joins it. */
void tempo_begin_meter(struct tempo *tempo, uint64_t now_ns)
{
	const struct step_stretch *last = &tempo->last;

	if (!tempo->meter.begin_ns && tempo_can_measure(tempo))
		tempo->meter = (struct meter){
			now_ns, .usual_ns = (double)(last->total_ns - last->longest_ns) /
					    (double)(last->steps - 1)};
	tempo->meter.end_ns = NEVER;
	tempo->meter.is_done = false;
}

void tempo_end_meter(struct tempo *tempo, uint64_t now_ns)
{
	tempo->meter.end_ns = now_ns;
}

int64_t tempo_take_cost(struct tempo *tempo)
{
	struct meter meter = tempo->meter;

	if (!meter.is_done)
		return -1;
	tempo->meter = (struct meter){0};
	return meter.excess_ns < 0
		       ? 0
		       : (int64_t)min_u64((uint64_t)meter.excess_ns, meter.end_ns - meter.begin_ns);
}
