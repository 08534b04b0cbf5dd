/* print_sites LIBRARY [arguments|cuda|python]: a line per site, "address role emulated name", for
 * checking by other means.
 */
#include <fcntl.h>
#include <inttypes.h>

#include "target/cuda_api.h"
#include "target/sites.h"

static void print_cuda(struct sites *sites, const struct elf_file *elf)
{
	static const char *const ROLES[] = {"enter", "only", "exit"};

	sites_find(sites, elf, (struct site_query){.kind = QUERY_CUDA});
	vec_for_each (site, &sites->list)
		printf("%" PRIx64 " %s %d %s\n", elf_file_address_of(elf, site->offset),
		       ROLES[site->role - SITE_CUDA_ENTER], site->emulated,
		       cuda_function_at(site->name)->name);
}

static void print_python(struct sites *sites, const struct elf_file *elf)
{
	sites_find(sites, elf, (struct site_query){.kind = QUERY_COLLECTOR});
	vec_for_each (site, &sites->list)
		printf("%" PRIx64 " %s %d -\n", elf_file_address_of(elf, site->offset),
		       site->role == SITE_COLLECTOR_ENTER ? "enter" : "exit", site->emulated);
}

int main(int argc, char **argv)
{
	cleanup_fd int fd = argc >= 2 ? open(argv[1], O_RDONLY) : -1;
	cleanup(elf_file_close) struct elf_file *elf = NULL;
	cleanup(sites_free) struct sites sites = {0};

	if (elf_file_open(fd, &elf))
		return 1;
	if (argc == 3 && strcmp(argv[2], "cuda") == 0) {
		print_cuda(&sites, elf);
		return 0;
	}
	if (argc == 3 && strcmp(argv[2], "python") == 0) {
		print_python(&sites, elf);
		return 0;
	}
	sites_find(&sites, elf,
		   (struct site_query){.kind = QUERY_OPERATORS, .with_arguments = argc == 3});
	sites_find(&sites, elf, (struct site_query){.kind = QUERY_MARKERS});
	vec_for_each (site, &sites.list) {
		bool is_operator = site->role <= SITE_OPERATOR_EXIT;

		if (argc == 3 && site->role == SITE_OPERATOR_ENTER && !site->call.known)
			printf("0 unplanned 0 %s\n", names_get(&sites.operators, site->name)->text);
		if (argc == 3 && site->role == SITE_OPERATOR_ENTER)
			printf("%" PRIx64 " guard 0 -\n",
			       site->guard_distance
				       ? elf_file_address_of(elf, site->offset) +
						 (uint64_t)(int64_t)site->guard_distance
				       : 0);

		printf("%" PRIx64 " %s %d %s\n", elf_file_address_of(elf, site->offset),
		       !is_operator			   ? "marker"
		       : site->role == SITE_OPERATOR_ENTER ? "enter"
							   : "exit",
		       site->emulated,
		       is_operator ? names_get(&sites.operators, site->name)->text : "-");
	}
	vec_for_each (name, &sites.unprobed.list)
		printf("0 unprobed 0 %s\n", name->text);
	return 0;
}
