/* Loads libunwind privately, and keeps it from the things that could harm the program. */
#include "preload/unwinder.h"

#define UNW_LOCAL_ONLY
#include <dlfcn.h>
#include <errno.h>
#include <libunwind.h>
#include <limits.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/lookup.h"
#include "preload/spawn.h"

#define SYMBOL_TEXT(name) #name
#define SYMBOL(name) SYMBOL_TEXT(name)

typedef int trace_function(void **addresses, int limit);

static trace_function *_Atomic trace;

static _Thread_local uintptr_t readable_page, entry_frame;

/* libunwind tests an address by writing it to a pipe. Once the program has closed every descriptor, that
 * would write to whatever file has the number now. rt_sigprocmask reads the address before it rejects the
 * operation. */
__attribute__((no_sanitize("address", "thread", "undefined"))) static int
access_word(unw_addr_space_t space, unw_word_t address, unw_word_t *value, int write, void *cursor)
{
    (void)space;
    (void)cursor;
    /* It writes only to its own copy of the registers. Refusing that would turn its fast path off. */
    if (write) {
        *(unw_word_t *)address = *value;
        return 0;
    }
    if (address < 4096)
        return -UNW_EINVAL;
    /* A warm trace reads only libunwind's own locals, which need no system call. */
    bool own = address >= (uintptr_t)__builtin_frame_address(0) && address < entry_frame;
    if (!own && (address >> 12 != readable_page || (address + sizeof *value - 1) >> 12 != readable_page)) {
        if (syscall(SYS_rt_sigprocmask, -1, address, NULL, sizeof *value) != 0 && errno == EFAULT)
            return -UNW_EINVAL;
        readable_page = address >> 12;
    }
    *value = *(unw_word_t *)address;
    return 0;
}

/* Slower, but it keeps no state. Its first run loads libgcc, which must not be left to a later CUDA call. */
static bool use_glibc(void)
{
    void *libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), *address;
    trace_function *backtrace = libc ? lookup_quietly(libc, "backtrace") : NULL;
    bool works = backtrace && backtrace(&address, 1);
    if (works)
        trace = backtrace;
    dlerror();
    return works;
}

bool unwinder_load(const char **problem)
{
    /* libunwind takes a lock so late in a thread's exit that ThreadSanitizer has forgotten it, and crashes.
     */
    if (lookup_quietly(RTLD_DEFAULT, "__tsan_init") && use_glibc())
        return true;
    char path[PATH_MAX];
    spawn_path_beside(path, sizeof path, "gpushim/libunwind.so.8");
    /* In the global scope its _Unwind_* functions would take over the program's exceptions. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        *problem = dlerror();
        return false;
    }
    __typeof__(unw_get_accessors) *accessors = lookup_quietly(library, SYMBOL(unw_get_accessors));
    unw_addr_space_t *space = lookup_quietly(library, SYMBOL(unw_local_addr_space));
    if (accessors && space)
        accessors(*space)->access_mem = access_word;
    trace = lookup_quietly(library, "unw_backtrace");
    *problem = "libunwind has no unw_backtrace";
    return trace != NULL;
}

int unwinder_run(void **addresses, int limit)
{
    trace_function *run = trace;
    readable_page = 0;
    entry_frame = (uintptr_t)addresses; /* on the caller's stack */
    return run ? run(addresses, limit) : 0;
}

/* Nothing clears unw_backtrace's cache, which would misread new code at the old addresses. */
void unwinder_code_unloaded(void)
{
    use_glibc();
}
