/* gpushim report, for a GPU core dump. */
#pragma once

#include <stdbool.h>

/* Prints what the dump shows, or to stderr why it cannot be read. Returns the exit status. */
int report_dump(const char *path, bool as_json);
