#include "fleet/stack_profile.h"

#include "output/pprof_fields.h"

struct profile {
	FILE *out;
	struct names strings, functions, locations;
	uint64_t period_ns;
	const struct resident *trainer;
};

static uint64_t string_id(struct profile *profile, const char *text)
{
	return names_add(&profile->strings, text, strlen(text));
}

/* Frees the inner message. */
static void write_field(const struct profile *profile, unsigned field, protobuf *inner)
{
	protobuf message = {0};

	protobuf_nest(&message, field, inner);
	protobuf_write(profile->out, &message);
}

static uint64_t function_id(struct profile *profile, const struct stack_table *table, uint32_t id)
{
	const struct python_function *python = stack_table_function(table, id);
	const uint64_t key[] = {
		string_id(profile, stack_table_string(table, python->name)),
		python->file ? string_id(profile, stack_table_string(table, python->file)) : 0,
		(uint64_t)python->first_line};
	size_t known = profile->functions.list.count;
	uint64_t number = stack_table_add(&profile->functions, &key);
	protobuf function = {0};

	if (number <= known)
		return number;
	protobuf_number(&function, FUNCTION_ID, number);
	protobuf_number(&function, FUNCTION_NAME, key[0]);
	protobuf_number(&function, FUNCTION_FILE, key[1]);
	protobuf_number(&function, FUNCTION_START_LINE, key[2]);
	write_field(profile, PROFILE_FUNCTION, &function);
	return number;
}

static uint64_t location_id(struct profile *profile, const struct stack_table *table,
			    const struct python_call *call)
{
	const uint64_t key[] = {function_id(profile, table, call->function), (uint64_t)call->line};
	size_t known = profile->locations.list.count;
	uint64_t number = stack_table_add(&profile->locations, &key);
	protobuf line = {0}, location = {0};

	if (number <= known)
		return number;
	protobuf_number(&line, LINE_FUNCTION, key[0]);
	protobuf_number(&line, LINE_NUMBER, key[1]);
	protobuf_number(&location, LOCATION_ID, number);
	protobuf_nest(&location, LOCATION_LINE, &line);
	write_field(profile, PROFILE_LOCATION, &location);
	return number;
}

static void put_label(struct profile *profile, protobuf *sample, const char *key, const char *value)
{
	protobuf label = {0};

	if (!value)
		return;
	protobuf_number(&label, LABEL_KEY, string_id(profile, key));
	protobuf_number(&label, LABEL_TEXT, string_id(profile, value));
	protobuf_nest(sample, SAMPLE_LABEL, &label);
}

static void write_sample(void *context, const struct stack_table *table, uint32_t call,
			 uint64_t count)
{
	struct profile *profile = context;
	const struct identity *who = &profile->trainer->identity;
	cleanup_free char *pid = xasprintf("%d", profile->trainer->process.pid),
			  *rank = xasprintf("%ld", who->rank);
	protobuf sample = {0};

	for (; call; call = stack_table_call(table, call)->caller)
		protobuf_number(&sample, SAMPLE_LOCATION,
				location_id(profile, table, stack_table_call(table, call)));
	protobuf_number(&sample, SAMPLE_VALUE, count);
	protobuf_number(&sample, SAMPLE_VALUE, count * profile->period_ns);
	put_label(profile, &sample, "pid", pid);
	put_label(profile, &sample, "user", who->user);
	put_label(profile, &sample, "job_id", who->job_id);
	put_label(profile, &sample, "rank", rank);
	put_label(profile, &sample, "pod", who->pod);
	put_label(profile, &sample, "container", who->container);
	write_field(profile, PROFILE_SAMPLE, &sample);
}

static void write_type(struct profile *profile, unsigned field, const char *name, const char *unit)
{
	protobuf type = {0};

	protobuf_number(&type, VALUE_TYPE, string_id(profile, name));
	protobuf_number(&type, VALUE_UNIT, string_id(profile, unit));
	write_field(profile, field, &type);
}

/* The types are those of Go's CPU profile, which is what scrapers expect at this route. */
void stack_profile_write(FILE *out, const resident_list *trainers, uint64_t duration_ns,
			 unsigned rate)
{
	struct profile profile = {out, .period_ns = NS_PER_S / rate};
	uint64_t now_ns = clock_now_ns();
	protobuf rest = {0};

	string_id(&profile, "");
	write_type(&profile, PROFILE_SAMPLE_TYPE, "samples", "count");
	write_type(&profile, PROFILE_SAMPLE_TYPE, "cpu", "nanoseconds");
	write_type(&profile, PROFILE_PERIOD_TYPE, "cpu", "nanoseconds");
	vec_for_each (trainer, trainers) {
		profile.trainer = *trainer;
		if ((*trainer)->watch)
			stack_log_visit(watch_stacks((*trainer)->watch),
					now_ns - min_u64(now_ns, duration_ns), write_sample,
					&profile);
	}
	protobuf_number(&rest, PROFILE_PERIOD, profile.period_ns);
	protobuf_number(&rest, PROFILE_TIME, clock_wall_ns() - duration_ns);
	protobuf_number(&rest, PROFILE_DURATION, duration_ns);
	vec_for_each (string, &profile.strings.list)
		protobuf_text(&rest, PROFILE_STRING, string->text);
	protobuf_write(out, &rest);
	names_free(&profile.strings);
	names_free(&profile.functions);
	names_free(&profile.locations);
}
