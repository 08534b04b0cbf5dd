/* libiberty's demangler, kept apart because its header redefines much of util.h. */
#pragma once

/* Of a function, with its parameters, or of a type. NULL if it is neither; the caller frees it. */
char *demangle(const char *mangled);
