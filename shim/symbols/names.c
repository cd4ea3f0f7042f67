/* Demangles C++ names, within bounds on the stack and memory that a hostile name can take. */
#include "symbols/names.h"
#include "symbols/symbols.h"

#include <libiberty/demangle.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_MANGLED = 16 * 1024, MAX_DEMANGLED = 256 * 1024, MAX_SCOPE_COPIES = 32 * 1024 };

struct output {
    jmp_buf full;
    size_t length;
    char text[MAX_DEMANGLED];
};

static void collect(const char *piece, size_t length, void *context)
{
    struct output *output = context;
    /* Back-references can double the text with every few bytes. The demangler holds no heap memory, so it
     * can be left midway. */
    if (length >= MAX_DEMANGLED - output->length)
        longjmp(output->full, 1);
    memcpy(output->text + output->length, piece, length);
    output->length += length;
}

/* The demangler's own limit refuses every name over 1 KiB, as many of PyTorch's and CUTLASS's are. Its stack
 * grows with the name's length, and with its templates times its references to their parameters. */
static bool fits_the_stack(const char *mangled)
{
    size_t length = 0, templates = 0, references = 0;
    for (const char *at = mangled; *at && length <= MAX_MANGLED; at++, length++) {
        templates += *at == 'I';
        references += (*at == 'R' || *at == 'O') && (at[1] == 'T' || at[1] == 'S');
    }
    return length <= MAX_MANGLED && templates * references <= MAX_SCOPE_COPIES;
}

static bool demangle_into(struct output *output, const char *mangled, int options)
{
    output->length = 0;
    if (setjmp(output->full))
        return false;
    return cplus_demangle_v3_callback(mangled, options | DMGL_ANSI | DMGL_NO_RECURSE_LIMIT, collect, output);
}

/* With separate compilation, nvcc puts "__nv_static_N_", N characters and "_" before a static kernel's name.
 */
static const char *without_static_prefix(const char *name)
{
    static const char prefix[] = "__nv_static_";
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return name;
    char *rest;
    size_t length = strtoul(name + strlen(prefix), &rest, 10);
    return length < MAX_MANGLED && strlen(rest) > length + 2 && rest[length + 1] == '_' ? rest + length + 2
                                                                                        : name;
}

static char *demangle(const char *mangled, int options)
{
    mangled = without_static_prefix(mangled);
    if (strncmp(mangled, "_Z", 2) != 0 || !fits_the_stack(mangled))
        return strdup(mangled);
    struct output *output = malloc(sizeof *output);
    if (!output)
        return NULL;
    char *name =
        demangle_into(output, mangled, options) ? strndup(output->text, output->length) : strdup(mangled);
    free(output);
    return name;
}

char *name_demangled(const char *mangled)
{
    return demangle(mangled, DMGL_PARAMS | DMGL_RET_DROP);
}

char *name_without_parameters(const char *mangled)
{
    return demangle(mangled, DMGL_NO_OPTS);
}
