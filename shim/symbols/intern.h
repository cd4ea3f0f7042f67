/* A set of strings, so that a name shared by many frames is stored once and outlives its file. */
#pragma once

/* Empty when zeroed. */
struct interned {
    void *tree;
};

/* The set's own copy of the text. NULL for NULL, or if there is no memory. */
const char *intern(struct interned *strings, const char *text);
void interned_free(struct interned *strings);
