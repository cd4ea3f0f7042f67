/* Knows the host functions that nvcc names after kernels. At -O3 the launch stub is inlined into them, and
 * then, without DWARF, nothing on a stack tells them from the user's own. */
#pragma once

#include "symbols/functions.h"

#define STUB_PREFIX "__device_stub_"

/* Empty when zeroed. */
struct stubs {
    struct ranges kernels; /* hashes of their demangled names */
};

void stubs_index(struct stubs *stubs, const struct functions *functions);
bool stubs_include(const struct stubs *stubs, const char *symbol);
void stubs_free(struct stubs *stubs);
