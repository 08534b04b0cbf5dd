#include "output/protobuf.h"

#include <errno.h>

#include "base/text.h"

enum {
	WIRE_VARINT = 0,
	WIRE_64 = 1,
	WIRE_BYTES = 2,
	WIRE_32 = 5,
};

void protobuf_text(protobuf *message, unsigned field, const char *text)
{
	size_t plain = 0;

	while ((signed char)text[plain] > 0)
		plain++;
	if (!text[plain]) {
		protobuf_bytes(message, field, text, plain);
		return;
	}

	struct text_buffer buffer;

	text_write_utf8(text_buffer_open(&buffer), text, strlen(text));

	cleanup_free char *valid = text_buffer_close(&buffer);

	protobuf_bytes(message, field, valid, strlen(valid));
}

static bool read_varint(struct protobuf_reader *reader, uint64_t *ret)
{
	*ret = 0;
	for (unsigned shift = 0; reader->left && shift < 64; shift += 7) {
		uint8_t byte = *reader->at++;

		reader->left--;
		*ret |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return true;
	}
	return false;
}

int protobuf_next(struct protobuf_reader *reader, struct protobuf_field *ret)
{
	uint64_t tag, size = 0;

	*ret = (struct protobuf_field){0};
	if (!reader->left)
		return 0;
	if (!read_varint(reader, &tag))
		return -EBADMSG;
	ret->number = tag >> 3;

	unsigned wire = tag & 7;

	if (wire == WIRE_VARINT)
		return read_varint(reader, &ret->value) ? 1 : -EBADMSG;
	if (wire == WIRE_64 || wire == WIRE_32)
		size = wire == WIRE_64 ? 8 : 4;
	else if (wire != WIRE_BYTES || !read_varint(reader, &size))
		return -EBADMSG;
	if (size > reader->left)
		return -EBADMSG;
	if (wire == WIRE_BYTES)
		ret->bytes = (struct protobuf_reader){reader->at, size};
	else
		memcpy(&ret->value, reader->at, size);
	reader->at += size;
	reader->left -= size;
	return 1;
}
