#include "base/demangle.h"

#include <libiberty/demangle.h>

char *demangle(const char *mangled)
{
	return cplus_demangle_v3(mangled, DMGL_PARAMS | DMGL_TYPES | DMGL_ANSI);
}
