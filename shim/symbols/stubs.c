/* Collects kernels' names from the symbols of their launch stubs, and of the static variables in those. */
#include "symbols/stubs.h"
#include "symbols/names.h"
#include "symbols/symbols.h"

#include <stdlib.h>
#include <string.h>

/* FNV-1a. Frees the name. */
static uint64_t take_hash(char *name)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (const char *at = name; at && *at; at++)
        hash = (hash ^ (unsigned char)*at) * 0x100000001b3;
    free(name);
    return hash;
}

/* "_Z7scatterPfi" from "_ZZ27__device_stub__Z7scatterPfiPfiE8__handle". The caller frees it. */
static char *kernel_of(const char *symbol)
{
    if (!symbol || strncmp(symbol, "_Z", 2) != 0)
        return NULL;
    char *name;
    size_t length = strtoul(symbol + strspn(symbol, "_ZL"), &name, 10), prefix = strlen(STUB_PREFIX);
    return length > prefix && strncmp(name, STUB_PREFIX, prefix) == 0
               ? strndup(name + prefix, length - prefix)
               : NULL;
}

void stubs_index(struct stubs *stubs, const struct functions *functions)
{
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(functions->table, i, &symbol); i++) {
        char *kernel = kernel_of(elf_strptr(functions->elf, functions->names_section, symbol.st_name));
        if (!kernel)
            continue;
        ranges_add(&stubs->kernels, take_hash(name_demangled(kernel)), 1, 0);
        /* The stub of an extern "C" kernel has a mangled name all the same. */
        ranges_add(&stubs->kernels, take_hash(name_without_parameters(kernel)), 1, 0);
        free(kernel);
    }
    ranges_sort(&stubs->kernels);
}

bool stubs_include(const struct stubs *stubs, const char *symbol)
{
    return symbol && stubs->kernels.count && ranges_find(&stubs->kernels, take_hash(name_demangled(symbol)));
}

void stubs_free(struct stubs *stubs)
{
    ranges_free(&stubs->kernels);
}
