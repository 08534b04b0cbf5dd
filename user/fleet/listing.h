/* A node's trainers as a table, or as JSON. docs/fleet.md lists the keys. */
#pragma once

#include "fleet/node.h"

typedef VEC(struct resident *) resident_list;

/* By user, job and rank. Those that asked to be left alone are among them if `with_excluded`. */
resident_list listing_collect(const struct node *node, bool with_excluded);

/* The listed ranks of a listed trainer's job, in order. */
resident_list listing_collect_job(const struct node *node, const struct resident *trainer);

void listing_write_table(FILE *out, const struct node *node, const resident_list *trainers);
void listing_write_json(FILE *out, const struct node *node, const resident_list *trainers);
