/* Starts the monitor, where the program cannot see it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Creates the record and opens the queue, or says why not. */
bool spawn_monitor(void);

/* The path of `name` in the library's own folder. */
void spawn_path_beside(char *path, size_t size, const char *name);

/* A program that closes stderr may open a file of its own as descriptor 2, which is not ours to write to. */
void spawn_note_stderr(void);
bool spawn_stderr_unchanged(void);
