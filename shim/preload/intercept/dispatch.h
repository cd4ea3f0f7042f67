/* The way into and out of every intercepted call. */
#pragma once

#include "preload/cuda/runs.h"

/* These three keep errno. After a true call_enter, call_leave must follow; otherwise call_returned. */
bool call_enter(struct call *call, enum call_id id, const void *parameters);
CUresult call_leave(struct call *call, CUresult result);
void call_failed_quietly(enum call_id id, CUresult result);

/* Faster for a call of the launch family, whose request the caller has decoded. */
bool call_enter_launch(struct call *call, enum call_id id);
CUresult call_leave_launch(struct call *call, CUresult result);

static inline CUresult call_returned(enum call_id id, CUresult result)
{
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        call_failed_quietly(id, result);
    return result;
}

/* call_enter for a driver call that bypassed the hooks, from its CUPTI callback. */
bool call_enter_from_callback(struct call *call, enum call_id id, const void *parameters, CUcontext context,
                              const char *kernel_name);

/* Brackets a call that the table lacks, such as any of the runtime's. The caller has set self.inside. */
void call_enter_outer(uint16_t id);
void call_leave_outer(void);

/* Copies the open outer call, as its slot shows it. */
void call_keep_outer(struct open_call *kept);
