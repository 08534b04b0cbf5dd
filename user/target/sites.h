/* Finds the places in a library where probes go. */
#pragma once

#include "base/messages.h"
#include "base/names.h"
#include "records.h"
#include "target/elf_file.h"

struct site {
	uint64_t offset;     /* in the file */
	uint32_t stack_used; /* the stack pointer plus this is its value at the function's entry */
	uint32_t name;	     /* of an operator: an index into `operators` */
	uint16_t role;	     /* enum site_role */
	uint16_t emulated;
};

/* A zeroed one is empty. */
struct sites {
	VEC(struct site) list;
	struct names operators;
	struct names unprobed; /* operators whose code could not be followed */
};

enum site_query_kind {
	QUERY_MARKERS,	     /* libtorch_cpu: labels, backward and the seed */
	QUERY_OPERATORS,     /* libtorch_cpu: every ATen operator */
	QUERY_LABEL_RELEASE, /* libtorch_cpu: the site that follows `return_offset` */
	QUERY_CATCH,	     /* the C++ runtime */
};

#define QUERY_COUNT (QUERY_CATCH + 1)

struct site_query {
	enum site_query_kind kind;
	uint64_t return_offset;
};

/* Adds what the library has. A role that it lacks is no error: see sites_have(). */
void sites_find(struct sites *sites, const struct elf_file *elf, struct site_query query);
void sites_free(struct sites *sites);

bool sites_have(const struct sites *sites, enum site_role role);

/* Adds a line for each thing that cannot be seen with what the queries found. */
void sites_describe_limits(const struct sites found[QUERY_COUNT], messages *limits);
