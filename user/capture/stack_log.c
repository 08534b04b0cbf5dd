#include "capture/stack_log.h"

#define MAX_CALLS 8192
#define MAX_SAMPLES 16384

static void drop(struct stack_generation *generation)
{
	stack_table_free(&generation->table);
	vec_free(&generation->samples);
}

void stack_log_deinit(struct stack_log *log)
{
	stack_reader_deinit(&log->reader);
	drop(&log->newer);
	drop(&log->older);
}

static void begin_generation(struct stack_log *log, uint64_t now_ns)
{
	vec_for_each (sample, &log->older.samples)
		log->lost += sample->time_ns + STACK_LOG_NS > now_ns;
	drop(&log->older);
	log->older = log->newer;
	log->older.table = log->reader.table;
	log->newer = (struct stack_generation){0};
	log->reader.table = (struct stack_table){0};
	stack_reader_deinit(&log->reader);
	log->reader = (struct stack_reader){.python = log->python, .max_calls = MAX_CALLS};
}

void stack_log_add(struct stack_log *log, const struct rec_stack *record)
{
	uint64_t time_ns = record->header.time_ns;
	bool failed = false;

	if (!log->reader.max_calls || stack_reader_is_full(&log->reader) ||
	    log->newer.samples.count == MAX_SAMPLES ||
	    (log->newer.samples.count &&
	     time_ns > log->newer.samples.items->time_ns + STACK_LOG_NS))
		begin_generation(log, time_ns);

	uint32_t call = stack_reader_read(&log->reader, record, &failed);

	log->lost += failed;
	if (call && !failed)
		vec_push(&log->newer.samples, (struct stack_sample){time_ns, call});
}

void stack_log_visit(const struct stack_log *log, uint64_t since_ns, stack_visitor *visit,
		     void *context)
{
	for (int age = 0; age < 2; age++) {
		const struct stack_generation *generation = age ? &log->older : &log->newer;
		cleanup(map_free) struct map counts = {0};

		vec_for_each (sample, &generation->samples) {
			if (sample->time_ns >= since_ns)
				++*map_at(&counts, sample->call);
		}
		for (size_t i = 0; i < counts.slot_count; i++) {
			if (counts.slots[i].key)
				visit(context, age ? &generation->table : &log->reader.table,
				      (uint32_t)counts.slots[i].key, counts.slots[i].value);
		}
	}
}
