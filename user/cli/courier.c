#include "cli/courier.h"

#include <errno.h>

#include "base/console.h"
#include "base/io.h"
#include "base/log.h"
#include "base/program.h"
#include "base/text.h"

#define PATH_VARIABLE "PROFBPF_FILE"

enum leg {
	LEG_COMMAND,
	LEG_URL,
	LEG_WANDB,
	LEG_COUNT
};

static char *path_of(const struct parcel *parcel)
{
	return outdir_path_of(&parcel->destination->dir, parcel->name);
}

/* The shell gets the path as an argument, and never as part of its script. */
static int run_command(void *context, int reply)
{
	const struct courier *courier = context;
	const char *command = courier->command;
	cleanup_free char *path = path_of(courier->parcels.items), *whole = realpath(path, NULL);
	bool takes_path = strstr(command, "$1") || strstr(command, "${1") ||
			  strstr(command, "$@") || strstr(command, PATH_VARIABLE);
	cleanup_free char *script = xasprintf("%s%s", command, takes_path ? "" : " \"$1\"");

	(void)reply;
	setenv(PATH_VARIABLE, whole ? whole : path, true);

	cleanup_free char *end = program_run(
		(char *[]){"/bin/sh", "-c", script, "profbpf", getenv(PATH_VARIABLE), NULL});

	return end ? log_error(-ECHILD, "--on-trace-ready %s; the file is %s", end, path) : 0;
}

static int run_upload(void *context, int reply)
{
	const struct courier *courier = context;
	const struct parcel *parcel = courier->parcels.items;
	cleanup(upload_place_free) struct upload_place place = {
		.url = parcel->destination->upload.url};
	cleanup_free char *path = path_of(parcel), *url = upload_describe(&place, parcel->name);

	if (access(path, F_OK))
		return log_error(
			-ENOENT,
			"cannot upload %s: %s is gone; --on-trace-ready must leave it in place",
			url, path);
	cleanup_free char *failure = upload_refresh(&place, courier->caller)
					     ? xstrdup("the credentials have gone")
					     : upload_file(&place, path, parcel->name);

	if (failure)
		return log_error(-EIO, "cannot upload %s: %s; the file is kept as %s", url, failure,
				 path);
	if (!courier->holds_back)
		unlink(path);
	return io_write(reply, url, strlen(url));
}

static int run_wandb(void *context, int reply)
{
	const struct parcel *parcel = ((const struct courier *)context)->parcels.items;
	cleanup_free char *path = path_of(parcel);

	return wandb_upload(&parcel->destination->wandb, path, reply);
}

static void start_leg(struct courier *courier)
{
	const struct destination *destination = courier->parcels.items[0].destination;
	const struct child_job legs[LEG_COUNT] = {
		[LEG_COMMAND] = {.run = courier->command ? run_command : NULL,
				 .user = courier->caller,
				 .task = "--on-trace-ready"},
		[LEG_URL] = {.run = destination->upload.url ? run_upload : NULL,
			     .user = courier->caller,
			     .task = "uploading"},
		[LEG_WANDB] = {.run = destination->wandb.path ? run_wandb : NULL,
			       .user = &destination->wandb.owner,
			       .task = "uploading to W&B"},
	};
	struct child_job job = legs[courier->leg++];

	job.context = courier;
	if (job.run && child_start(&courier->child, &job))
		courier->has_failed = courier->holds_back = true;
}

static void finish_leg(struct courier *courier)
{
	cleanup_free char *reply = NULL;
	int error = child_finish(&courier->child, false, &reply, NULL);

	if (error && error != -EAGAIN)
		courier->has_failed = courier->holds_back = true;
	if (error || !*reply)
		return;

	cleanup_free char *place = text_printable(reply, strlen(reply));
	cleanup_free char *line = xasprintf(
		"%s%s\n",
		courier->parcels.items[0].destination->options->quiet ? "" : "Uploaded: ", place);

	console_write(STDOUT_FILENO, line);
}

void courier_add(struct courier *courier, const struct destination *destination, const char *name)
{
	vec_push(&courier->parcels, (struct parcel){destination, xstrdup(name)});
	if (destination->upload.url)
		names_add(&courier->uploads, name, strlen(name));
}

bool courier_poll(struct courier *courier)
{
	if (child_running(&courier->child))
		finish_leg(courier);
	while (courier->parcels.count && !child_running(&courier->child)) {
		if (courier->leg < LEG_COUNT) {
			start_leg(courier);
			continue;
		}
		free(courier->parcels.items[0].name);
		vec_remove(&courier->parcels, 0);
		courier->leg = 0;
		courier->holds_back = false;
	}
	return courier->parcels.count;
}

void courier_deinit(struct courier *courier)
{
	child_stop(&courier->child);
	vec_for_each (parcel, &courier->parcels) {
		cleanup_free char *path = path_of(parcel);

		log_warning("%s is kept, and has not been handed on", path);
		free(parcel->name);
	}
	vec_free(&courier->parcels);
	names_free(&courier->uploads);
}
