#include "target/python.h"

#include <errno.h>

#include "target/python_lines.h"

#define OLDEST_MINOR 9
#define NEWEST_MINOR 14
#define FIRST_SELF_DESCRIBING 13

/* These have not moved in any supported version. */
#define BYTES_DATA 32
#define STRING_STATE 32

#define MAX_STRING_CHARACTERS 1024
#define MAX_LINE_TABLE (16U << 20)
#define CHECK_ATTEMPTS 200
#define MAX_SEARCHED_FRAMES 4096
#define INDUCTOR_HASH_LENGTH 52
#define OLD_CODE_BYTECODE 48 /* co_code, up to 3.10 */

enum field {
	AT_RUNTIME_INTERPRETERS,
	AT_INTERPRETER_THREADS,
	AT_THREAD_NEXT,
	AT_THREAD_ID,
	AT_THREAD_FRAME,
	AT_FRAME_PREVIOUS,
	AT_FRAME_CODE,
	AT_FRAME_POSITION,
	AT_FRAME_LOCALS,
	AT_FRAME_OWNER,
	AT_CODE_FILE,
	AT_CODE_NAME,
	AT_CODE_LINES,
	AT_CODE_FIRST_LINE,
	AT_CODE_INSTRUCTIONS,
	AT_ASCII_HEADER,
	FIELD_COUNT
};

/*
 * A column for each version, from the oldest. From 3.13 the runtime begins with a table of its own
 * offsets, which vary even between patch releases, and these say where in that table each one is.
 */
static const uint16_t OFFSETS[FIELD_COUNT][NEWEST_MINOR - OLDEST_MINOR + 1] = {
	[AT_RUNTIME_INTERPRETERS] = {32, 32, 40, 40, 40, 40},
	[AT_INTERPRETER_THREADS] = {8, 8, 16, 72, 72, 72},
	[AT_THREAD_NEXT] = {8, 8, 8, 8, 168, 192},
	[AT_THREAD_ID] = {176, 176, 152, 136, 192, 216},
	[AT_THREAD_FRAME] = {24, 24, 56, 56, 184, 208},
	[AT_FRAME_PREVIOUS] = {24, 24, 48, 8, 232, 256},
	[AT_FRAME_CODE] = {32, 32, 32, 0, 240, 264},
	[AT_FRAME_POSITION] = {104, 96, 56, 56, 248, 272},
	[AT_FRAME_LOCALS] = {360, 352, 72, 72, 256, 280},
	[AT_FRAME_OWNER] = {0, 0, 69, 70, 264, 288},
	[AT_CODE_FILE] = {104, 104, 112, 112, 280, 320},
	[AT_CODE_NAME] = {112, 112, 128, 128, 296, 336},
	[AT_CODE_LINES] = {120, 120, 136, 136, 304, 344},
	[AT_CODE_FIRST_LINE] = {40, 40, 72, 68, 312, 352},
	[AT_CODE_INSTRUCTIONS] = {0, 0, 184, 192, 344, 384},
	[AT_ASCII_HEADER] = {48, 48, 48, 40, 560, 640},
};

uint64_t python_peek(const struct python *python, uint64_t address)
{
	uint64_t word;

	return process_read(python->process, address, &word, sizeof(word)) ? 0 : word;
}

static uint16_t offset_of_field(const struct python *python, uint64_t runtime, enum field field)
{
	uint16_t listed = OFFSETS[field][python->minor - OLDEST_MINOR];

	return python->minor < FIRST_SELF_DESCRIBING
		       ? listed
		       : (uint16_t)python_peek(python, runtime + listed);
}

static void set_layout(struct python *python, uint64_t runtime)
{
	uint16_t at[FIELD_COUNT];

	for (int field = 0; field < FIELD_COUNT; field++)
		at[field] = offset_of_field(python, runtime, field);

	uint64_t last_field = max_u64(max_u64(at[AT_FRAME_PREVIOUS], at[AT_FRAME_CODE]),
				      max_u64(at[AT_FRAME_POSITION], at[AT_FRAME_OWNER]));

	python->runtime = runtime;
	python->interpreter = python_peek(python, runtime + at[AT_RUNTIME_INTERPRETERS]);
	python->layout = (struct python_layout){
		.thread_list = python->interpreter + at[AT_INTERPRETER_THREADS],
		.thread_next = at[AT_THREAD_NEXT],
		.thread_id = at[AT_THREAD_ID],
		.thread_frame = at[AT_THREAD_FRAME],
		.has_cframe = python->minor == 11 || python->minor == 12,
		.cframe_frame = python->minor == 11 ? 8 : 0,
		.frame_bytes = (uint16_t)((last_field + 8) & ~7U),
		.frame_previous = at[AT_FRAME_PREVIOUS],
		.frame_code = at[AT_FRAME_CODE],
		.frame_position = at[AT_FRAME_POSITION],
		.frame_locals = at[AT_FRAME_LOCALS],
		.frame_owner = at[AT_FRAME_OWNER],
		.code_name = at[AT_CODE_NAME],
		.code_file = at[AT_CODE_FILE],
		.code_first_line = at[AT_CODE_FIRST_LINE],
	};
	python->code_lines = at[AT_CODE_LINES];
	python->code_instructions = at[AT_CODE_INSTRUCTIONS];
	python->ascii_header = at[AT_ASCII_HEADER];
}

static uint64_t innermost_frame(const struct python *python, uint64_t thread)
{
	const struct python_layout *layout = &python->layout;
	uint64_t frame = python_peek(python, thread + layout->thread_frame);

	return layout->has_cframe ? python_peek(python, frame + layout->cframe_frame) : frame;
}

static uint64_t code_of(const struct python *python, uint64_t frame)
{
	return UNTAGGED(python_peek(python, frame + python->layout.frame_code));
}

/* The process runs on meanwhile, so any one frame may be gone by the time it is read. */
static bool reads_a_live_frame(const struct python *python)
{
	const struct python_layout *layout = &python->layout;
	uint64_t thread = 0;

	for (int attempt = 0; attempt < CHECK_ATTEMPTS; attempt++) {
		thread = thread ? python_peek(python, thread + layout->thread_next)
				: python_peek(python, layout->thread_list);

		struct python_frame found = {
			.code = code_of(python, innermost_frame(python, thread))};
		struct python_code code;

		if (!python_read_code(python, &found, &code)) {
			python_code_free(&code);
			return true;
		}
	}
	return false;
}

static bool fits_one_read(const struct python_layout *layout)
{
	return max_u64(max_u64(layout->code_name, layout->code_file), layout->code_first_line) <
	       CODE_START + CODE_BYTES;
}

int python_init(struct python *python, const struct process *process,
		const struct python_symbols *symbols)
{
	*python = (struct python){.process = process,
				  .minor = symbols->minor,
				  .runtime_size = symbols->runtime.size,
				  .code_type = symbols->code_type,
				  .gc_collect = symbols->gc_collect,
				  .max_line_table = MAX_LINE_TABLE};
	if (python->minor < OLDEST_MINOR || python->minor > NEWEST_MINOR || !python->code_type)
		return -ENOTSUP;
	python->stop_iteration = python_peek(python, symbols->stop_iteration);
	set_layout(python, symbols->runtime.address);
	return fits_one_read(&python->layout) && reads_a_live_frame(python) ? 0 : -ENOTSUP;
}

/* Py_Version came with 3.11. The two versions before it are told by functions that they added. */
static unsigned minor_version(const struct loaded_object *object)
{
	uint64_t address = symbols_find(object, "Py_Version").address;
	uint32_t version = 0;

	if (address) {
		process_read(object->process, address, &version, sizeof(version));
		return version >> 16 & 0xff;
	}
	if (symbols_find(object, "PyObject_GetAIter").address)
		return 10;
	return symbols_find(object, "PyFrame_GetBack").address ? 9 : 0;
}

/* A process may have loaded two, and run only one. */
int python_find(struct python *python, const struct process *process,
		const struct mappings *mappings)
{
	struct loaded_object object;
	int error = -ENOENT;

	*python = (struct python){.process = process};
	for (size_t cursor = 0;
	     error && symbols_next_object(process, mappings, &cursor, &object);) {
		struct loaded_symbol runtime = symbols_find(&object, "_PyRuntime");

		if (runtime.address)
			error = python_init(
				python, process,
				&(struct python_symbols){
					runtime, symbols_find(&object, "PyCode_Type").address,
					symbols_find(&object, "PyExc_StopIteration").address,
					symbols_find(&object, "PyGC_Collect").address,
					minor_version(&object)});
	}
	return error;
}

static char *append_utf8(char *end, uint32_t character)
{
	int more = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;

	*end++ = (char)(more ? (0xff80U >> more | character >> 6 * more) & 0xff : character);
	while (more--)
		*end++ = (char)(0x80 | (character >> 6 * more & 0x3f));
	return end;
}

/* A compact str: its characters, of one, two or four bytes each, follow its header. */
char *python_read_string(const struct python *python, uint64_t string)
{
	uint64_t state = python_peek(python, string + STRING_STATE), width = state >> 2 & 7;
	uint64_t length = min_u64(python_peek(python, string + OBJECT_SIZE), MAX_STRING_CHARACTERS);
	bool compact = state >> 5 & 1, ascii = state >> 6 & 1;
	uint64_t header = python->ascii_header + (ascii ? 0 : python->minor < 12 ? 24 : 16);
	uint8_t raw[4 * MAX_STRING_CHARACTERS];

	if (!compact || (width != 1 && width != 2 && width != 4) ||
	    process_read(python->process, string + header, raw, length * width))
		return NULL;

	char *text = xcalloc(length + 1, 4), *end = text;

	for (size_t i = 0; i < length; i++) {
		uint32_t character = 0;

		memcpy(&character, raw + i * width, width);
		end = append_utf8(end, character);
	}
	return text;
}

int python_read_code(const struct python *python, const struct python_frame *frame,
		     struct python_code *ret)
{
	uint64_t code = frame->code, name = python_peek(python, code + python->layout.code_name);
	uint64_t file = python_peek(python, code + python->layout.code_file);
	uint32_t first_line = (uint32_t)python_peek(python, code + python->layout.code_first_line);
	uint64_t lines = python_peek(python, code + python->code_lines),
		 size = python_peek(python, lines + OBJECT_SIZE);

	if (python_peek(python, code + OBJECT_TYPE) != python->code_type ||
	    size > python->max_line_table ||
	    (frame->check && frame->check != code_check(name, file, first_line)))
		return -EIO;
	*ret = (struct python_code){
		.name = python_read_string(python, name),
		.file = python_read_string(python, file),
		.first_line = (int)first_line,
		.lines = xcalloc(size, 1),
		.lines_size = size,
	};
	if (ret->name && ret->file &&
	    !process_read(python->process, lines + BYTES_DATA, ret->lines, size))
		return 0;
	python_code_free(ret);
	return -EIO;
}

void python_code_free(struct python_code *code)
{
	free(code->name);
	free(code->file);
	free(code->lines);
	*code = (struct python_code){0};
}

int python_line(const struct python *python, const struct python_code *code, uint32_t position)
{
	int64_t offset = (int64_t)(int32_t)position * (python->minor == 10 ? 2 : 1) -
			 python->code_instructions;
	struct elf_bytes table = {code->lines, code->lines_size};

	return (int)((uint32_t)code->first_line +
		     python_lines_advance(python->minor, table, offset));
}

bool python_name_matches(const char *name, const char *pattern)
{
	size_t length = strlen(name), wanted = strlen(pattern);

	return ends_with(name, pattern) && (length == wanted || name[length - wanted - 1] == '.');
}

static bool code_is_named(const struct python *python, uint64_t code, const char *pattern)
{
	if (python_peek(python, code + OBJECT_TYPE) != python->code_type)
		return false;

	cleanup_free char *name =
		python_read_string(python, python_peek(python, code + python->layout.code_name));
	const char *plain = strrchr(pattern, '.');

	return name && python_name_matches(name, python->minor < 11 && plain ? plain + 1 : pattern);
}

struct python_frame python_find_running(const struct python *python, const char *pattern)
{
	const struct python_layout *layout = &python->layout;
	uint64_t thread = python_peek(python, layout->thread_list), found = 0;

	for (int budget = MAX_SEARCHED_FRAMES; thread && !found && budget-- > 0;
	     thread = python_peek(python, thread + layout->thread_next)) {
		for (uint64_t frame = innermost_frame(python, thread); frame && budget-- > 0;
		     frame = python_peek(python, frame + layout->frame_previous)) {
			uint64_t code = code_of(python, frame);

			found = code_is_named(python, code, pattern) ? code : found;
		}
	}
	return (struct python_frame){.code = found, .check = python_code_check(python, found)};
}

uint32_t python_code_check(const struct python *python, uint64_t code)
{
	const struct python_layout *layout = &python->layout;

	if (python_peek(python, code + OBJECT_TYPE) != python->code_type)
		return 0;
	return code_check(python_peek(python, code + layout->code_name),
			  python_peek(python, code + layout->code_file),
			  (uint32_t)python_peek(python, code + layout->code_first_line));
}

uint64_t python_first_instruction(const struct python *python, uint64_t code)
{
	return python->code_instructions
		       ? code + python->code_instructions
		       : python_peek(python, code + OLD_CODE_BYTECODE) + BYTES_DATA;
}

/*
 * Up to 3.12 the three generations are followed by a pointer to the first, which gives their place
 * away; then come the permanent one, their statistics and the flag.
 */
uint64_t python_collecting_flag(const struct python *python)
{
	static const uint16_t IN_TABLE[][2] = {{80, 576},
					       {88, 656}}; /* the state, and the flag in it */
	const uint64_t generations = 72, to_flag = 104, searched = 2048;

	_Static_assert(FIRST_SELF_DESCRIBING + ARRAY_SIZE(IN_TABLE) == NEWEST_MINOR + 1,
		       "each version needs a row");

	if (python->minor >= FIRST_SELF_DESCRIBING) {
		const uint16_t *at = IN_TABLE[python->minor - FIRST_SELF_DESCRIBING];

		return python->interpreter + python_peek(python, python->runtime + at[0]) +
		       python_peek(python, python->runtime + at[1]);
	}
	for (uint64_t at = python->interpreter; at < python->interpreter + searched; at += 8) {
		if (python_peek(python, at) == at - generations)
			return at + to_flag;
	}
	return 0;
}

bool python_next_thread(const struct python *python, uint64_t *state, struct running_thread *ret)
{
	const struct python_layout *layout = &python->layout;

	*state = python_peek(python, *state ? *state + layout->thread_next : layout->thread_list);
	*ret = (struct running_thread){.pthread = python_peek(python, *state + layout->thread_id)};
	for (uint64_t at = *state ? innermost_frame(python, *state) : 0, count = 0, mark = 0; at;
	     at = python_peek(python, at + layout->frame_previous), count++) {
		ret->is_cut = at == mark || count == MAX_SEARCHED_FRAMES;
		if (ret->is_cut)
			break;
		if (!(count & (count - 1))) /* Brent's way to find a circle */
			mark = at;

		uint64_t code = code_of(python, at);
		uint32_t position = (uint32_t)(python_peek(python, at + layout->frame_position) -
					       (layout->frame_owner ? code : 0));

		if (!layout->frame_owner ||
		    (uint8_t)python_peek(python, at + layout->frame_owner) < FIRST_SHIM_OWNER)
			vec_push(&ret->frames,
				 (struct running_frame){at, {.code = code, .position = position}});
	}
	return *state;
}

/* Wherever its cache is, Inductor names a file by a hash: xy/cxy, 49 more characters, and .py. */
static bool is_inductors(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash && slash - path >= 2 && slash[1] == 'c' &&
	       strspn(slash + 1, "abcdefghijklmnopqrstuvwxyz234567") == INDUCTOR_HASH_LENGTH &&
	       starts_with(slash + 1 + INDUCTOR_HASH_LENGTH, ".py") &&
	       memcmp(slash - 2, slash + 2, 2) == 0;
}

/* torch.profiler cuts a package's path down to its name. */
bool python_is_library(const char *path)
{
	return strstr(path, "-packages/") || strstr(path, "/lib/python3") || strchr("<(", *path) ||
	       starts_with(path, "torch/") || strstr(path, "/torchinductor_") || is_inductors(path);
}
