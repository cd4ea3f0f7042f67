/* Where this program's library is, and how to get it past the loader. */
#pragma once

#include <limits.h>

/* Fills `path`. Returns NULL, or why the library cannot be preloaded and what to do about it. */
const char *installation_library(char path[PATH_MAX]);

/* Adds the library to this process's environment, after any preload that is there. */
void installation_preload(const char *library);
