#include "base/console.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/vec.h"

#define BEHIND_BYTES (256U << 10)
#define MAX_WAITING_BYTES (16U << 20) /* past this, diagnostics are dropped */
#define IMPATIENT_SECONDS 2

struct piece {
	int fd;
	char *text;
};

static struct {
	pid_t owner; /* 0 while there is no thread */
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	VEC(struct piece) waiting;
	bool stopping;
	atomic_size_t waiting_bytes;
	atomic_int output_error;
} console = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void write_now(int fd, const char *text)
{
	int error = io_write(fd, text, strlen(text));

	if (fd == STDOUT_FILENO && !console.output_error)
		console.output_error = error;
}

static void lock(void)
{
	pthread_mutex_lock(&console.lock);
}

static void unlock(void)
{
	pthread_mutex_unlock(&console.lock);
}

/*
 * Its text is NULL at the end. The last one is freed under the lock, which a fork takes too: ASan's
 * allocator can be left locked in the child.
 */
static struct piece next_piece(char *written)
{
	struct piece piece = {0};

	lock();
	free(written);
	while (!console.waiting.count && !console.stopping)
		pthread_cond_wait(&console.changed, &console.lock);
	if (console.waiting.count) {
		piece = console.waiting.items[0];
		vec_remove(&console.waiting, 0);
	}
	unlock();
	return piece;
}

static void *write_pieces(void *context)
{
	for (struct piece piece = {0}; (piece = next_piece(piece.text)).text;) {
		write_now(piece.fd, piece.text);
		console.waiting_bytes -= strlen(piece.text);
	}
	return context;
}

int console_start(void)
{
	int error = pthread_atfork(lock, unlock, unlock);

	if (!error)
		error = pthread_create(&console.thread, NULL, write_pieces, NULL);
	console.owner = error ? 0 : getpid();
	return -error;
}

void console_stop(bool impatient)
{
	struct timespec deadline = {.tv_sec = (time_t)(clock_wall_ns() / NS_PER_S) +
					      IMPATIENT_SECONDS};

	if (!console.owner)
		return;
	lock();
	console.stopping = true;
	pthread_cond_signal(&console.changed);
	unlock();
	if (!pthread_timedjoin_np(console.thread, NULL, impatient ? &deadline : NULL))
		console.owner = 0;
}

void console_write(int fd, const char *text)
{
	if (console.owner != getpid()) {
		write_now(fd, text);
	} else if (fd == STDOUT_FILENO || console.waiting_bytes < MAX_WAITING_BYTES) {
		console.waiting_bytes += strlen(text);
		lock();
		vec_push(&console.waiting, (struct piece){fd, xstrdup(text)});
		pthread_cond_signal(&console.changed);
		unlock();
	}
}

bool console_is_behind(void)
{
	return console.waiting_bytes > BEHIND_BYTES;
}

int console_output_error(void)
{
	return console.output_error;
}

int console_report_output(void)
{
	int error = console_output_error();

	return !error || error == -EPIPE
		       ? 0
		       : log_error(error, "cannot write to standard output: %s", strerror(-error));
}
