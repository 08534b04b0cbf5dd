#include "target/gloo.h"

#define LARGEST_GROUP 2048

/* An object points past its vtable's offset and type. */
#define VTABLE_HEAD 16

/* Of the load of 4 or 8 bytes from `this` among a function's first instructions, or 0. */
static uint32_t offset_loaded(const struct process *process, uint64_t function, uint32_t bytes)
{
	uint8_t code[16];
	uint32_t word, offset = 0;

	if (process_read(process, function, code, sizeof(code)))
		return 0;
#if defined(__x86_64__)
	const char *move = bytes == 8 ? "\x48\x8b\x87" : "\x8b\x87"; /* from [rdi + offset] */
	const uint8_t *load = memmem(code, sizeof(code) - sizeof(word), move, strlen(move));

	if (load)
		offset = *(uint32_t *)memcpy(&word, load + strlen(move), sizeof(word));
#else
	uint32_t load = bytes == 8 ? 0xf9400000 : 0xb9400000; /* ldr, from [x0, offset] */

	for (size_t at = 0; at < sizeof(code) && !offset; at += sizeof(word)) {
		memcpy(&word, code + at, sizeof(word));
		if ((word & 0xffc003e0) == load)
			offset = (word >> 10 & 0xfff) * bytes;
	}
#endif
	return offset < LARGEST_GROUP ? offset : 0;
}

/* torch 2.1 keeps the sequence number only when debugging, but gives each collective a tag. */
struct gloo_layout gloo_find_layout(const struct process *process, const struct library *torch,
				    const struct sites *sites)
{
	uint64_t vtable = sites_landmark(sites, torch, LANDMARK_GLOO_VTABLE);
	uint32_t sequence =
		offset_loaded(process, sites_landmark(sites, torch, LANDMARK_GLOO_SEQUENCE), 8);
	uint32_t tag = offset_loaded(process, sites_landmark(sites, torch, LANDMARK_GLOO_TAG), 4);

	if (!vtable)
		return (struct gloo_layout){0};
	return (struct gloo_layout){vtable + VTABLE_HEAD, sequence ? sequence : tag,
				    sequence ? 8 : 4};
}

int64_t gloo_count_at(const struct process *process, struct gloo_layout layout, uint64_t futex)
{
	uint64_t word = 0, count = 0;

	for (uint64_t at = futex & ~UINT64_C(7); layout.count_offset && futex - at < LARGEST_GROUP;
	     at -= 8) {
		if (process_read(process, at, &word, sizeof(word)))
			break;
		if (word == layout.vtable)
			return process_read(process, at + layout.count_offset, &count,
					    layout.count_bytes)
				       ? -1
				       : (int64_t)count;
	}
	return -1;
}
