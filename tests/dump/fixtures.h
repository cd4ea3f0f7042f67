/* For unit tests: finds the built fixtures, and runs make-dump. Include it after cmocka.h. */
#pragma once

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The path is valid until the next call. */
static inline const char *fixture(const char *name)
{
    static char path[2 * PATH_MAX];
    char self[PATH_MAX];
    assert_non_null(realpath("/proc/self/exe", self));
    snprintf(path, sizeof path, "%.*s/../dump/%s", (int)(strrchr(self, '/') - self), self, name);
    return path;
}

/* A file of this test's own, removed by remove_scratch. */
static inline const char *scratch(void)
{
    static char path[2 * PATH_MAX + 16];
    if (!path[0])
        snprintf(path, sizeof path, "%s.%d", fixture("scratch"), getpid());
    return path;
}

static inline int remove_scratch(void **state)
{
    (void)state;
    unlink(scratch());
    return 0;
}

/* The caller frees the bytes, which are followed by a zero. */
static inline char *read_file(const char *path, size_t *size)
{
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    assert_int_equal(fseek(file, 0, SEEK_END), 0);
    *size = ftell(file);
    assert_int_equal(fseek(file, 0, SEEK_SET), 0);
    char *bytes = calloc(*size + 1, 1);
    assert_int_equal(fread(bytes, 1, *size, file), *size);
    fclose(file);
    return bytes;
}

static inline void write_scratch(const void *bytes, size_t size)
{
    FILE *file = fopen(scratch(), "w");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

/* The number of the line in kernels.cu that ends with the tag, or 0 for NULL. */
static inline int line_of(const char *tag)
{
    if (!tag)
        return 0;
    size_t size;
    char *source = read_file("tests/dump/kernels.cu", &size), ending[64];
    snprintf(ending, sizeof ending, "// %s\n", tag);
    const char *found = strstr(source, ending);
    assert_non_null(found);
    int line = 1;
    for (const char *at = source; at < found; at++)
        line += *at == '\n';
    free(source);
    return line;
}

/* Writes the scratch file. `scene` is the kernel and the event. */
static inline void make_dump(const char *cubin, const char *scene, const char *tag, const char *options)
{
    char command[8 * PATH_MAX];
    const char *output = scratch(), *folder = fixture("");
    snprintf(command, sizeof command, "cd '%s' && ./make-dump '%s' %s.cubin %s %d %s", folder, output, cubin,
             scene, line_of(tag), options);
    assert_int_equal(system(command), 0);
}
