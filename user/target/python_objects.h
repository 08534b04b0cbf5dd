/* Reads dicts and modules in a process's CPython. An address of 0 stands for none throughout. */
#pragma once

#include "target/python.h"

/* Whether a thread is running a function of that name, from a file whose path ends so. */
bool python_is_in_function(const struct python *python, const char *name, const char *file);

struct dict_item {
	uint64_t key, value;
};

typedef VEC(struct dict_item) dict_items;

bool python_has_type(const struct python *python, uint64_t object, const char *type_name);

/* Appends a dict's first items, in the order of their insertion, and nothing for another object. */
void python_list_dict(const struct python *python, uint64_t dict, size_t most, dict_items *items);

/* The module of that name, if the process has imported it. */
uint64_t python_find_module(const struct python *python, const char *name);
uint64_t python_module_global(const struct python *python, uint64_t module, const char *name);

/* The same for a global that is a str. The caller frees the result, which is NULL otherwise. */
char *python_module_text(const struct python *python, uint64_t module, const char *name);
