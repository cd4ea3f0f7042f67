/* Kernels: their names, parameters, limits and history. */
#pragma once

#include "common/events.h"
#include "model/origin.h"

/* Shared by every kernel of one name. */
struct kernel_name {
    char *mangled, *signature, *brief;
    uint64_t launches, finished, running_time;
    bool collective; /* one of NCCL's */
    UT_hash_handle hh;
};

enum parameter_type { PARAMETER_UNKNOWN, PARAMETER_POINTER, PARAMETER_OTHER };

struct kernel {
    struct kernel_event event;
    struct kernel_name *name;
    uint8_t types[PARAMETER_LIMIT];
    UT_hash_handle hh;
};

enum { DECLARATION_LIMIT = 256 };

struct kernels {
    struct kernel *by_id;
    struct kernel_name *by_name;
    char *declared[DECLARATION_LIMIT];
    size_t declared_count;
};

void kernels_add(struct kernels *kernels, const struct kernel_event *event, const char *mangled);
struct kernel *kernels_find(const struct kernels *kernels, uint64_t id);
void kernels_declare(struct kernels *kernels, const char *pattern);
bool kernels_declared(const struct kernels *kernels, const struct kernel *kernel);
void kernels_free(struct kernels *kernels);
