/* A library, through every search for sites. */
#include "fuzz.h"
#include "target/flow.h"
#include "target/sites.h"

FUZZ()
{
	cleanup_fd int fd = file_of(data, size);
	cleanup(elf_file_close) struct elf_file *elf = NULL;

	if (elf_file_open(fd, &elf) || !flow_decoder(elf))
		return 0;
	for (int kind = 0; kind <= QUERY_CUDA; kind++) {
		cleanup(sites_free) struct sites sites = {0};
		/* The padding of the file's identification picks where a label's exit returns to.
		 */
		struct site_query query = {kind, (uint64_t)data[14] << 8 | data[15], true};

		sites_find(&sites, elf, query);
		vec_for_each (site, &sites.list)
			REQUIRE(site->offset < size && site->role < SITE_ROLE_COUNT);
	}
	return 0;
}
