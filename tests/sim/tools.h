// The private table through which the simulated runtime and CUPTI reach the simulated driver.
#pragma once

#include <cupti.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define EXPORT __attribute__((visibility("default")))
#define UNUSED __attribute__((unused))
#define MILLISECOND UINT64_C(1000000)
#define SECOND (1000 * MILLISECOND)
#define MAX_DEVICES 16

// Returns from the calling function if a step fails. CUresult and cudaError_t share their numbers.
#define TRY(step)                                                                                            \
    do {                                                                                                     \
        int failure = (int)(step);                                                                           \
        if (failure)                                                                                         \
            return failure;                                                                                  \
    } while (0)

#ifndef SIM_VERSION
#define SIM_VERSION CUDA_VERSION
#endif

// One call in progress, of the driver or the runtime.
struct call {
    const char *name; // the exported symbol
    const char *base; // without _v2 or _ptsz
    unsigned needs;
    CUpti_CallbackId id;
    bool per_thread;
    const void *arguments;
    const void *kernel;

    const char *kernel_name;
    bool locked, announced, outer_per_thread;
    uint32_t correlation_id;
    uint64_t correlation_data;
};

// One reading of a unified-memory counter.
struct page_event {
    CUpti_ActivityUnifiedMemoryCounterKind kind;
    uint64_t value, start, end, address;
    uint32_t device, flags;
};

struct tools {
    // Fails if there is a subscriber already. A NULL callback frees the slot.
    bool (*subscribe)(CUpti_CallbackFunc callback, void *data);
    void (*enable)(CUpti_CallbackDomain domain, CUpti_CallbackId id, bool on);
    // Tells the subscriber of a call's entry (result is NULL) or exit.
    void (*announce)(CUpti_CallbackDomain domain, struct call *call, void *result);

    CUptiResult (*counters_available)(void);
    // Takes a mask with a bit for each counter kind.
    void (*count_pages)(unsigned kinds);
    // With `refresh`, running work first reports what it has moved so far.
    bool (*take_page_event)(struct page_event *event, bool refresh);
    size_t (*take_dropped)(void);

    // The device of the calling thread's context, or -1 if it has no live one.
    int (*current_device)(void);
    // From here on, destroying a context abandons its work instead of waiting for it.
    void (*begin_exit)(void);
};

// NULL if the driver on the loader's path is not the simulated one.
static inline const struct tools *find_tools(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    return driver ? dlsym(driver, "sim_tools") : NULL;
}

static inline uint64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline const char *describe_error(int code)
{
    switch (code) {
    case 0:
        return "no error";
    case 1:
        return "invalid argument";
    case 2:
        return "out of memory";
    case 3:
        return "initialization error";
    case 9:
        return "invalid configuration argument";
    case 600:
        return "device not ready";
    case 700:
        return "an illegal memory access was encountered";
    case 710:
        return "device-side assert triggered";
    case 716:
        return "misaligned address";
    case 719:
        return "unspecified launch failure";
    case 800:
        return "operation not permitted";
    default:
        return NULL;
    }
}
