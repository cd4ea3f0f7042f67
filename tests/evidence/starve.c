/* A preload that fails the allocation of libgpushim.so's that STARVE numbers, or with "all" every one after
 * the first two. It appends a line to the file `starved` for each failure. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static bool fails(const void *caller, const char *name)
{
    static atomic_long count;
    const char *chosen = getenv("STARVE");
    Dl_info info;
    if (!chosen || !dladdr(caller, &info) || !strstr(info.dli_fname, "/libgpushim.so"))
        return false;
    long number = ++count;
    if (strcmp(chosen, "all") == 0 ? number <= 2 : number != strtol(chosen, NULL, 10))
        return false;
    int fd = open("starved", O_WRONLY | O_CREAT | O_APPEND, 0600);
    dprintf(fd, "%s\n", name);
    close(fd);
    errno = ENOMEM;
    return true;
}

#define FAILS fails(__builtin_return_address(0), __func__)

void *malloc(size_t size)
{
    return FAILS ? NULL : __libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    return FAILS ? NULL : __libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    return FAILS ? NULL : __libc_realloc(ptr, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return FAILS ? NULL : __libc_memalign(alignment, size);
}

char *strdup(const char *s)
{
    size_t size = strlen(s) + 1;
    char *copy = FAILS ? NULL : __libc_malloc(size);
    return copy ? memcpy(copy, s, size) : NULL;
}

void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    return FAILS ? MAP_FAILED : (void *)syscall(SYS_mmap, addr, len, prot, flags, fd, offset);
}

int pthread_create(pthread_t *newthread, const pthread_attr_t *attr, void *(*start_routine)(void *),
                   void *arg)
{
    __typeof__(pthread_create) *real = dlsym(RTLD_NEXT, "pthread_create");
    return FAILS ? EAGAIN : real(newthread, attr, start_routine, arg);
}
