#include "cli/file_names.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>

#include "base/log.h"

/* These leave room for an extension and a number within NAME_MAX. */
#define MAX_TEMPLATE_BYTES 200
#define MAX_NAME_BYTES 230
#define MAX_VALUE_BYTES 64

#define FIELDS "{host} {pid} {rank} {job} {step} {cycle} {time_ns} {env:NAME:default}"

static void write_value(FILE *out, const char *text)
{
	for (size_t i = 0; text[i] && i < MAX_VALUE_BYTES; i++) {
		bool is_plain = isalnum((unsigned char)text[i]) || (i && strchr(".-+@", text[i]));

		fputc(is_plain ? text[i] : '_', out);
	}
}

static bool write_field(FILE *out, char *field, const struct name_facts *facts)
{
	const struct job *job = facts->job;
	const struct {
		const char *name;
		uint64_t value;
	} numbers[] = {{"pid", (uint64_t)job->pid},
		       {"rank", (uint64_t)job_shown_rank(job)},
		       {"step", facts->step},
		       {"cycle", facts->cycle},
		       {"time_ns", facts->time_ns}};
	const char *text = NULL;

	if (strcmp(field, "rank") == 0 && job_shown_rank(job) < 0)
		return fputs("unknown", out) >= 0;
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		if (strcmp(field, numbers[i].name) == 0)
			return fprintf(out, "%" PRIu64, numbers[i].value);
	}
	if (strcmp(field, "host") == 0) {
		text = facts->host;
	} else if (strcmp(field, "job") == 0) {
		text = job_id(job) ? job_id(job) : "local";
	} else if (starts_with(field, "env:") && !strchr(":", field[4])) {
		char *fallback = field + 4;

		text = job_getenv(job, strsep(&fallback, ":"));
		if (!text)
			text = fallback ? fallback : "";
	}
	if (text)
		write_value(out, text);
	return text;
}

char *file_names_expand(const char *template, const struct name_facts *facts)
{
	cleanup_free char *copy = xstrdup(template);
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);
	bool is_sound = true;

	for (char *rest = copy; rest && is_sound;) {
		fputs(strsep(&rest, "{"), out);
		if (rest)
			is_sound = strchr(rest, '}') && write_field(out, strsep(&rest, "}"), facts);
	}

	cleanup_free char *name = text_buffer_close(&buffer);

	if (!is_sound)
		return NULL;
	return name[strspn(name, ".")] ? xasprintf("%.*s", MAX_NAME_BYTES, name) : xstrdup("trace");
}

int file_names_check(const char *template)
{
	cleanup_free char *trial = file_names_expand(
		template, &(struct name_facts){.host = "", .job = &(struct job){0}});

	if (strchr(template, '/') || strlen(template) > MAX_TEMPLATE_BYTES)
		return log_error(-EINVAL,
				 "--name is a file's name: no '/', and at most %d bytes; the "
				 "directory goes after -o",
				 MAX_TEMPLATE_BYTES);
	return trial ? 0
		     : log_error(-EINVAL, "--name '%s' has a field that is none of " FIELDS,
				 template);
}
