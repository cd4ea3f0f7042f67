/* Embeds a shared libpython, and prints what the reader sees before, during and after the interpreter's life.
 * Usage: embedder PROBE LIBPYTHON SOURCE */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void *required(void *found)
{
    if (!found) {
        fprintf(stderr, "embedder: %s\n", dlerror());
        exit(2);
    }
    return found;
}

#define FUNCTION(library, result, name, ...) ((result(*)(__VA_ARGS__))required(dlsym(library, #name)))

static void print_depth(void *probe, const char *moment)
{
    printf("%s %zu\n", moment, FUNCTION(probe, size_t, probe_depth, void)());
}

static void attach(void *probe)
{
    char version[16];
    printf("support %d\n", FUNCTION(probe, int, probe_attach, char *)(version));
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    setvbuf(stdout, NULL, _IOLBF, 0);
    void *probe = required(dlopen(argv[1], RTLD_NOW));
    attach(probe);
    print_depth(probe, "absent");

    void *python = required(dlopen(argv[2], RTLD_NOW | RTLD_GLOBAL));
    attach(probe);
    print_depth(probe, "uninitialised");
    FUNCTION(python, void, Py_Initialize, void)();
    print_depth(probe, "idle");
    if (FUNCTION(python, int, PyRun_SimpleString, const char *)(argv[3]) != 0)
        return 1;
    if (FUNCTION(python, int, Py_FinalizeEx, void)() != 0)
        return 1;
    print_depth(probe, "finalised");
    return 0;
}
