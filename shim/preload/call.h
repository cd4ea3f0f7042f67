/* One intercepted call, from entry to return. A call seen at several levels is one event, named for the
 * outermost. */
#pragma once

#include "preload/driver.h"

#include "common/record.h"
#include "preload/requests.h"

struct call {
    const struct call_row *row;
    struct request request;
    struct open_call open;
    struct context *context;
    struct stream *stream;
    struct kernel *kernel;
    uint64_t graph, position, began;
    uint32_t ticket;
    CUresult result;
    bool outermost;
    bool recording;     /* not paused */
    bool may_call_cuda; /* false inside any callback */
    bool capturing;
    bool refused; /* by GPUSHIM_MANAGED_LIMIT: the driver is not to be called */
    bool hinders; /* the poller */
    bool counted; /* towards the managed memory in use */
};

/* These three keep errno. After a true call_enter, call_leave must follow; otherwise call_returned. */
bool call_enter(struct call *call, enum call_id id, const void *parameters);
CUresult call_leave(struct call *call, CUresult result);
void call_failed_quietly(enum call_id id, CUresult result);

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
