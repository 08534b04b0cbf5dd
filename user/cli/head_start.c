#include "cli/head_start.h"

#include <linux/magic.h>
#include <sched.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/vfs.h>

#include "base/io.h"

#define LEAST_BACKLOG_BYTES (4U << 20)
#define FREE_MEMORY_SHARE 4
#define PIECE_BYTES (256U << 10)
#define PAUSE_US 10000

struct request {
	int file;
	pid_t parent;
	struct backlog backlog;
	unsigned factor;
};

/* A trace is about so many times as large as its records. */
static unsigned factor_for(const struct content *content)
{
	return content->with_stack || content->profile_memory ? 5 : 3;
}

/* Of memory that is unused, so that nobody's cache has to make way. */
static off_t most_bytes(void)
{
	return (off_t)get_avphys_pages() * getpagesize() / FREE_MEMORY_SHARE;
}

/* Up to the file's end. */
static int read_holes(void *context, int reply)
{
	const struct request *request = context;
	cleanup_free char *piece = xcalloc(PIECE_BYTES, 1);
	struct stat spool;

	(void)reply;
	if (sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}))
		return 0;
	for (uint64_t at = 0;
	     getppid() == request->parent && !fstat(request->backlog.spool, &spool);) {
		if (at / request->factor + request->backlog.offset > (uint64_t)spool.st_size)
			usleep(PAUSE_US);
		else if (io_read_at(request->file, piece, PIECE_BYTES, at))
			break;
		else
			at += PIECE_BYTES;
	}
	return 0;
}

/* Others keep no page for a hole, or fetch it from a server. */
static bool caches_holes(const struct outdir *dir)
{
	struct statfs filesystem;

	return !fstatfs(dir->fd, &filesystem) &&
	       (filesystem.f_type == EXT4_SUPER_MAGIC || filesystem.f_type == XFS_SUPER_MAGIC);
}

/* On a busy machine an idle child takes up to a second to end, so it is not waited for. */
bool head_start_take(struct head_start *head_start, struct outfile *ret)
{
	bool has_file = head_start->has_file;

	if (child_running(&head_start->child))
		kill(head_start->child.pid, SIGKILL);
	*ret = head_start->file;
	head_start->was_tried = head_start->has_file = false;
	return has_file;
}

static void cancel(struct head_start *head_start)
{
	struct outfile file;

	if (head_start_take(head_start, &file))
		fd_close(&file.fd);
}

void head_start_poll(struct head_start *head_start, const struct destination *destination,
		     struct backlog backlog)
{
	const struct options *options = destination->options;

	if (child_running(&head_start->child) && child_has_ended(&head_start->child))
		child_stop(&head_start->child);
	if (backlog.bytes < LEAST_BACKLOG_BYTES) { /* also once a window has been dropped */
		cancel(head_start);
		return;
	}
	if (head_start->was_tried || child_running(&head_start->child))
		return;
	head_start->was_tried = true;
	head_start->has_file = options->formats[FORMAT_CHROME] && !options->gzip &&
			       caches_holes(&destination->dir) &&
			       !outfile_create_nameless(&head_start->file, &destination->dir);

	struct request request = {head_start->file.fd, getpid(), backlog,
				  factor_for(&options->capture.content)};
	struct child_job job = {.run = read_holes,
				.context = &request,
				.keep = (int[]){request.file, backlog.spool},
				.keep_count = 2,
				.gives_way = true,
				.task = "preparing the trace's file"};

	if (head_start->has_file && !ftruncate(request.file, most_bytes()))
		child_start(&head_start->child, &job);
}

void head_start_deinit(struct head_start *head_start)
{
	cancel(head_start);
	child_stop(&head_start->child);
}
