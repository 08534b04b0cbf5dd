#include "output/step_picture.h"

#include <inttypes.h>

#include "output/markup.h"
#include "output/units.h"

#define MAX_BOXES 20000
#define MAX_DEPTH 8
#define ROW_HEIGHT 17

/* Of the width. */
#define NARROWEST 2000

enum row_group {
	ROWS_LOOP,
	ROWS_STATE,
	ROWS_STREAM,
	ROWS_THREAD
};

#define GROUP_SHIFT 56

static uint64_t distance(uint64_t a, uint64_t b)
{
	return max_u64(a, b) - min_u64(a, b);
}

void step_picture_init(struct step_picture *picture, struct timeline *timeline, uint64_t median_ns)
{
	const struct recording *recording = timeline->recording;
	const struct step *nearest = NULL;

	vec_for_each (step, &recording->steps) {
		if (step_is_measured(step) &&
		    (!nearest || distance(step_duration_ns(step), median_ns) <
					 distance(step_duration_ns(nearest), median_ns)))
			nearest = step;
	}
	*picture = (struct step_picture){
		timeline, nearest, nearest ? nearest->begin_ns : recording->begin.time_ns,
		.end_ns = nearest ? nearest->end_ns : recording->end.time_ns};
}

void step_picture_deinit(struct step_picture *picture)
{
	vec_free(&picture->boxes);
}

static void add_box(struct step_picture *picture, enum row_group group, struct picture_box box)
{
	box.track |= (uint64_t)group << GROUP_SHIFT;
	box.begin_ns = max_u64(box.begin_ns, picture->begin_ns);
	box.end_ns = min_u64(box.end_ns, picture->end_ns);
	if (box.begin_ns < box.end_ns && picture->boxes.count < MAX_BOXES &&
	    (group == ROWS_STREAM ||
	     box.end_ns - box.begin_ns >= (picture->end_ns - picture->begin_ns) / NARROWEST))
		vec_push(&picture->boxes, box);
}

/* Python's calls would make it too deep, and the flame graph has them. */
void step_picture_add(struct step_picture *picture, const struct span *span)
{
	struct picture_box box = {span->tid, span->begin_ns, span->end_ns, span->name, NULL};

	if (span_is_device_work(span)) {
		const struct gpu_details *place = timeline_details(picture->timeline, span);

		add_box(picture, ROWS_STREAM,
			(struct picture_box){(uint64_t)(uint16_t)place->device << 32 |
						     place->stream,
					     span->origin_ns, span->device.end_ns, span->name,
					     markup_colour(SPAN_DEVICE)});
	}
	if (span->kind >= SPAN_MEMORY || span->kind == SPAN_PYTHON)
		return;
	box.colour = markup_colour(span->kind);
	add_box(picture,
		span->tid == recording_loop_thread(picture->timeline->recording, span->begin_ns)
			? ROWS_LOOP
			: ROWS_THREAD,
		box);
}

static void add_states(struct step_picture *picture)
{
	static const char *const COLOURS[] = {"#b7dfa5", "#f7b26b", "#f5e08a", "#f09a9a",
					      "#e4e4e4", "#d9b8e6", "#a9cdf0"};

	vec_for_each (stretch, &picture->timeline->tracks.stretches) {
		if (stretch->tid != recording_loop_thread(picture->timeline->recording,
							  stretch->begin_ns) ||
		    stretch->kind == STRETCH_SAMPLE)
			continue;

		cleanup_free char *name = stretch_name(stretch->kind, stretch->wait);

		add_box(picture, ROWS_STATE,
			(struct picture_box){0, stretch->begin_ns, stretch->end_ns,
					     timeline_add_name(picture->timeline, name),
					     COLOURS[stretch->kind]});
	}
}

static int compare_boxes(const void *first, const void *second)
{
	const struct picture_box *a = first, *b = second;

	if (a->track != b->track)
		return COMPARE(a->track, b->track);
	return a->begin_ns != b->begin_ns ? COMPARE(a->begin_ns, b->begin_ns)
					  : COMPARE(b->end_ns, a->end_ns);
}

static void write_title(FILE *out, const struct step_picture *picture, uint64_t track, unsigned row)
{
	enum row_group group = track >> GROUP_SHIFT;

	fprintf(out, "<text x=\"0\" y=\"%u\" style=\"font-weight:bold\">", row * ROW_HEIGHT + 13);
	if (group == ROWS_STREAM)
		fprintf(out, "GPU %u, stream %" PRIu32, (uint16_t)(track >> 32), (uint32_t)track);
	else if (group == ROWS_THREAD)
		fprintf(out, "Thread %" PRIu32 "%s", (uint32_t)track,
			recording_worker(picture->timeline->recording, (uint32_t)track)
				? " (DataLoader worker)"
				: "");
	else
		fputs(group == ROWS_LOOP ? "The loop's thread" : "Its state", out);
	fputs("</text>\n", out);
}

static void write_box(FILE *out, const struct step_picture *picture, const struct picture_box *box,
		      unsigned row)
{
	const char *name = names_get(&picture->timeline->names, box->name)->text,
		   *colon = strstr(name, "function: ");
	double scale = 100 / (double)(picture->end_ns - picture->begin_ns);
	char time[UNIT_TEXT_SIZE];

	fprintf(out, "<svg x=\"%.3f%%\" width=\"%.3f%%\" y=\"%u\" height=\"%d\"><title>",
		scale * (double)(box->begin_ns - picture->begin_ns),
		scale * (double)(box->end_ns - box->begin_ns), row * ROW_HEIGHT, ROW_HEIGHT - 1);
	markup_write(out, name);
	fprintf(out,
		"\n%s</title><rect width=\"100%%\" height=\"100%%\" fill=\"%s\"/><text x=\"2\" "
		"y=\"12\">",
		units_time(time, (double)(box->end_ns - box->begin_ns), UNIT_AUTO), box->colour);
	if (scale * (double)(box->end_ns - box->begin_ns) > 1.5)
		markup_write(out, colon ? colon + strlen("function: ") : name);
	fputs("</text></svg>\n", out);
}

void step_picture_write(FILE *out, struct step_picture *picture)
{
	struct text_buffer buffer;
	FILE *body = text_buffer_open(&buffer);
	uint64_t ends_ns[MAX_DEPTH];
	unsigned top = 0, rows = 0, depth = 0;
	char time[UNIT_TEXT_SIZE];

	add_states(picture);
	if (picture->boxes.count)
		qsort(picture->boxes.items, picture->boxes.count, sizeof(*picture->boxes.items),
		      compare_boxes);
	vec_for_each (box, &picture->boxes) {
		if (box == picture->boxes.items || box[-1].track != box->track) {
			write_title(body, picture, box->track, rows);
			top = ++rows;
			depth = 0;
		}
		while (depth && ends_ns[depth - 1] <= box->begin_ns)
			depth--;
		if (depth == MAX_DEPTH)
			continue;
		write_box(body, picture, box, top + depth);
		ends_ns[depth++] = box->end_ns;
		rows = (unsigned)max_u64(rows, top + depth);
	}

	cleanup_free char *text = text_buffer_close(&buffer),
			  *name = picture->step ? step_describe(picture->step)
						: xstrdup("the whole window");

	fprintf(out,
		"<p>Of %s, %s. The shortest spans are left out.</p>\n<svg width=\"100%%\" "
		"height=\"%u\">\n%s</svg>\n",
		name, units_time(time, (double)(picture->end_ns - picture->begin_ns), UNIT_AUTO),
		rows * ROW_HEIGHT, text);
}
