#include "target/site_format.h"

#include "target/cuda_api.h"

/* A real library has a tenth of these. */
#define MAX_SITES 65536

/* After it come the sites, and then each name with its NUL. */
struct header {
	uint64_t site_count, operator_count, unprobed_count;
	struct landmarks landmarks;
};

static void write_names(FILE *out, const struct names *names)
{
	vec_for_each (name, &names->list)
		fwrite(name->text, 1, name->length + 1, out);
}

void site_format_write(FILE *out, const struct sites *sites)
{
	struct header header = {sites->list.count, sites->operators.list.count,
				sites->unprobed.list.count, sites->landmarks};

	fwrite(&header, sizeof(header), 1, out);
	vec_for_each (site, &sites->list)
		fwrite(site, sizeof(*site), 1, out);
	write_names(out, &sites->operators);
	write_names(out, &sites->unprobed);
}

static bool read_names(struct names *names, uint64_t count, const char **at, const char *end)
{
	for (uint64_t i = 0; i < count; i++) {
		if (*at >= end)
			return false;

		size_t length = strlen(*at);

		names_add(names, *at, length);
		*at += length + 1;
	}
	return *at <= end;
}

static bool parse(const char *data, size_t length, struct sites *sites)
{
	struct header header;

	if (length < sizeof(header))
		return false;
	memcpy(&header, data, sizeof(header));
	if (header.site_count > MAX_SITES ||
	    header.site_count * sizeof(struct site) > length - sizeof(header))
		return false;

	const char *at = data + sizeof(header);

	sites->landmarks = header.landmarks;
	for (uint64_t i = 0; i < header.site_count; i++, at += sizeof(struct site)) {
		struct site site;

		memcpy(&site, at, sizeof(site));
		vec_push(&sites->list, site);
	}
	if (!read_names(&sites->operators, header.operator_count, &at, data + length) ||
	    !read_names(&sites->unprobed, header.unprobed_count, &at, data + length))
		return false;
	vec_for_each (site, &sites->list) {
		if (site->role >= SITE_ROLE_COUNT ||
		    (site->role <= SITE_NODE_ENTER && site->name >= sites->operators.list.count) ||
		    (site->role >= SITE_CUDA_ENTER && !cuda_function_at(site->name)))
			return false;
	}
	return true;
}

bool site_format_parse(const char *data, size_t length, struct sites *sites)
{
	if (parse(data, length, sites))
		return true;
	sites_free(sites);
	*sites = (struct sites){0};
	return false;
}
