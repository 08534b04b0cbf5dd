#include "fleet/listing.h"

#include <inttypes.h>

#include "base/messages.h"
#include "base/text.h"

/* One that is optional is left out if it is empty. */
static const struct {
	const char *heading;
	bool is_number, is_optional;
} COLUMNS[] = {{"PID", true, false},	   {"USER", false, false},   {"JOB", false, false},
	       {"RANK", true, false},	   {"POD", false, true},     {"CONTAINER", false, true},
	       {"GPUS", false, false},	   {"TORCH", false, false},  {"STEP", true, false},
	       {"DATA WAIT", true, false}, {"WORKERS", true, false}, {"LAUNCHER", true, true},
	       {"STATE", false, false}};

static int compare(const void *first, const void *second)
{
	const struct resident *a = *(struct resident *const *)first,
			      *b = *(struct resident *const *)second;
	int order = strcmp(a->identity.user, b->identity.user);

	order = order ? order : strcmp(a->identity.job_id, b->identity.job_id);
	order = order ? order : COMPARE(a->identity.rank, b->identity.rank);
	return order ? order : COMPARE(a->process.pid, b->process.pid);
}

/* `peer` may be NULL. */
static resident_list collect(const struct node *node, bool with_excluded,
			     const struct resident *peer)
{
	resident_list list = {0};

	vec_for_each (item, &node->residents) {
		if ((*item)->is_trainer && !(*item)->is_gone &&
		    (with_excluded || !(*item)->is_excluded) &&
		    (!peer || identity_shares_job(&peer->identity, &(*item)->identity)))
			vec_push(&list, *item);
	}
	if (list.count)
		qsort(list.items, list.count, sizeof(struct resident *), compare);
	return list;
}

resident_list listing_collect(const struct node *node, bool with_excluded)
{
	return collect(node, with_excluded, NULL);
}

resident_list listing_collect_job(const struct node *node, const struct resident *trainer)
{
	return collect(node, false, trainer);
}

static pid_list workers_of(const struct node *node, const struct resident *trainer)
{
	pid_list pids = {0};

	vec_for_each (item, &node->residents) {
		if (*item != trainer && !(*item)->is_gone &&
		    (*item)->kind != RESIDENT_FORK_SERVER && resident_owner(*item) == trainer)
			vec_push(&pids, (*item)->process.pid);
	}
	return pids;
}

static pid_t launcher_of(const struct resident *trainer)
{
	return trainer->parent && !trainer->parent->is_trainer ? trainer->parent->process.pid : 0;
}

static const char *state_of(const struct resident *trainer)
{
	if (trainer->is_excluded && trainer->identity.is_known)
		return "excluded";
	if (!trainer->watch || !watch_is_ready(trainer->watch))
		return "not watched";
	if (!trainer->tempo.latest_ns)
		return "no step seen";
	return tempo_has_stopped(&trainer->tempo, clock_now_ns(), STOPPED_NS)
		       ? "stopped"
		       : phase_name(trainer->tempo.phase ? trainer->tempo.phase : PHASE_PREDICT);
}

static char *gpus_of(const struct node *node, const struct resident *trainer)
{
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);

	vec_for_each (use, &node->gpus.uses) {
		if (use->pid == trainer->process.pid)
			fprintf(out, "%s%d", ftell(out) ? "," : "", use->gpu);
	}
	return text_buffer_close(&buffer);
}

static char *milliseconds(uint64_t ns)
{
	return xasprintf("%.1f ms", (double)ns / (double)NS_PER_MS);
}

/* An empty cell stands for what is unknown. */
static void add_row(messages *cells, const struct node *node, const struct resident *trainer)
{
	const struct identity *who = &trainer->identity;
	const struct tempo *tempo = &trainer->tempo;
	cleanup_free char *wait = milliseconds(tempo_data_ns(tempo));
	pid_list workers = workers_of(node, trainer);
	char *const row[ARRAY_SIZE(COLUMNS)] = {
		xasprintf("%d", trainer->process.pid),
		xstrdup(who->user),
		xstrdup(who->is_known ? who->job_id : ""),
		who->group	? xasprintf("%ld/%ld", who->rank, who->world_size)
		: who->rank < 0 ? xstrdup("")
				: xasprintf("%ld", who->rank),
		xstrdup(who->pod ? who->pod : ""),
		xstrdup(who->container ? who->container : ""),
		gpus_of(node, trainer),
		xstrdup(who->torch_version ? who->torch_version : ""),
		tempo->recent_count ? milliseconds(tempo_step_ns(tempo)) : xstrdup(""),
		tempo->knows_data ? xasprintf("%s %3.0f%%", wait, 100 * tempo_data_share(tempo))
				  : xstrdup(""),
		xasprintf("%zu", workers.count),
		launcher_of(trainer) ? xasprintf("%d", launcher_of(trainer)) : xstrdup(""),
		xstrdup(state_of(trainer)),
	};

	vec_free(&workers);
	for (size_t i = 0; i < ARRAY_SIZE(row); i++)
		vec_push(cells, row[i]);
}

void listing_write_table(FILE *out, const struct node *node, const resident_list *trainers)
{
	const size_t count = ARRAY_SIZE(COLUMNS);
	cleanup(messages_free) messages cells = {0};
	size_t widths[ARRAY_SIZE(COLUMNS)] = {0};

	for (size_t i = 0; i < count; i++)
		vec_push(&cells, xstrdup(COLUMNS[i].heading));
	vec_for_each (trainer, trainers)
		add_row(&cells, node, *trainer);
	for (size_t i = cells.count; i-- > 0;) {
		if (i >= count || widths[i] || !COLUMNS[i].is_optional)
			widths[i % count] =
				max_u64(widths[i % count], text_characters(cells.items[i]));
	}
	for (size_t i = 0; i < cells.count; i++) {
		const char *text = *cells.items[i] ? cells.items[i] : "-";
		int room = (int)(widths[i % count] - text_characters(text));

		if (!widths[i % count])
			continue;
		if (i % count == count - 1)
			fprintf(out, "%s\n", text);
		else if (COLUMNS[i % count].is_number)
			fprintf(out, "%*s%s  ", room, "", text);
		else
			fprintf(out, "%s%*s  ", text, room, "");
	}
}

/* A negative one is unknown. */
static void write_number(FILE *out, const char *key, int64_t value)
{
	fprintf(out, value < 0 ? ", \"%s\": null" : ", \"%s\": %" PRId64, key, value);
}

static int64_t microseconds(bool is_known, uint64_t ns)
{
	return is_known ? (int64_t)(ns / NS_PER_US) : -1;
}

static void write_trainer(FILE *out, const struct node *node, const struct resident *trainer)
{
	const struct identity *who = &trainer->identity;
	const struct tempo *tempo = &trainer->tempo;
	cleanup_free char *gpus = gpus_of(node, trainer);
	pid_list workers = workers_of(node, trainer);

	fprintf(out, "{\"pid\": %d", trainer->process.pid);
	text_write_json_after(out, ", \"user\": ", who->user);
	write_number(out, "uid", who->uid);
	text_write_json_after(out, ", \"job_id\": ", who->is_known ? who->job_id : NULL);
	write_number(out, "rank", who->rank);
	write_number(out, "world_size", who->world_size);
	text_write_json_after(out, ", \"pod\": ", who->pod);
	text_write_json_after(out, ", \"container\": ", who->container);
	fprintf(out, ", \"gpus\": [%s]", gpus);
	text_write_json_after(out, ", \"torch_version\": ", who->torch_version);
	text_write_json_after(out, ", \"state\": ", state_of(trainer));
	write_number(out, "steps", (int64_t)tempo_steps(tempo));
	write_number(out, "step_time_us", microseconds(tempo->recent_count, tempo_step_ns(tempo)));
	write_number(out, "data_wait_us", microseconds(tempo->knows_data, tempo_data_ns(tempo)));
	write_number(out, "launcher", launcher_of(trainer) ? launcher_of(trainer) : -1);
	fputs(", \"workers\": [", out);
	vec_for_each (pid, &workers)
		fprintf(out, "%s%d", pid == workers.items ? "" : ", ", *pid);
	fputs("]}", out);
	vec_free(&workers);
}

void listing_write_json(FILE *out, const struct node *node, const resident_list *trainers)
{
	fputs("{\"trainers\": [", out);
	vec_for_each (trainer, trainers) {
		fputs(trainer == trainers->items ? "\n" : ",\n", out);
		write_trainer(out, node, *trainer);
	}
	fputs("]}\n", out);
}
