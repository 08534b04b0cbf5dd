#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>

#include "base/console.h"
#include "base/text.h"

#define ERASE_LINE "\r\033[K"

static enum log_level threshold = LOG_INFO;
static atomic_bool status_shown;

void log_set_level(enum log_level level)
{
	threshold = level;
}

static void write_line(const char *tag, const char *ending, const char *format, va_list args)
{
	int saved_errno = errno;
	char message[2048];

	vsnprintf(message, sizeof(message), format, args);

	cleanup_free char *printable = text_printable(message, strlen(message));
	cleanup_free char *line = xasprintf("%sprofbpf: %s%s%s",
					    atomic_exchange(&status_shown, false) ? ERASE_LINE : "",
					    tag, printable, ending);

	console_write(STDERR_FILENO, line);
	errno = saved_errno;
}

void log_message(enum log_level level, const char *format, ...)
{
	va_list args;

	if (level > threshold)
		return;
	va_start(args, format);
	write_line(level == LOG_WARNING ? "warning: " : "", "\n", format, args);
	va_end(args);
}

bool log_status(const char *format, ...)
{
	va_list args;

	if (threshold < LOG_INFO || !isatty(STDERR_FILENO))
		return false;
	va_start(args, format);
	write_line("", "", format, args);
	va_end(args);
	status_shown = true;
	return true;
}

void log_clear_status(void)
{
	if (atomic_exchange(&status_shown, false))
		console_write(STDERR_FILENO, ERASE_LINE);
}
