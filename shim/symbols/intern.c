/* Keeps one copy of each string, in the C library's search tree. */
#include "symbols/intern.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare(const void *left, const void *right)
{
    return strcmp(left, right);
}

const char *intern(struct interned *strings, const char *text)
{
    if (!text)
        return NULL;
    char **found = tfind(text, &strings->tree, compare);
    if (found)
        return *found;
    char *copy = strdup(text);
    if (copy && !tsearch(copy, &strings->tree, compare)) {
        free(copy);
        return NULL;
    }
    strings->bytes += strlen(text) + 1;
    return copy;
}

void interned_free(struct interned *strings)
{
    tdestroy(strings->tree, free);
    *strings = (struct interned){0};
}
