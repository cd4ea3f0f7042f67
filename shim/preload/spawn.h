/* Starts the monitor, where the program cannot see it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Creates the record and opens the queue, or says why not. */
bool spawn_monitor(void);

/* The path of `name` in the library's own folder. Only for the thread that starts the session. */
void spawn_path_beside(char *path, size_t size, const char *name);
