/* A set of strings, so that a name shared by many frames is stored once and outlives its file. */
#pragma once

#include <stddef.h>

/* Empty when zeroed. */
struct interned {
    void *tree;
    size_t bytes;
};

/* The set's own copy of the text. NULL for NULL, or if there is no memory. */
const char *intern(struct interned *strings, const char *text);
void interned_free(struct interned *strings);
