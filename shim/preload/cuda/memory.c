/* Allocations, frees and advice. A free is recorded before the real call and an allocation after it, so an
 * address that two threads use in turn is never live twice. */
#include "preload/cuda/families.h"

#include "preload/core/queue.h"
#include "preload/core/thread.h"
#include "preload/cuda/managed/blocks.h"
#include "preload/cuda/managed/pools.h"
#include "preload/cuda/poller.h"
#include "preload/cuda/shared_ram.h"
#include "preload/cuda/sources.h"
#include "preload/cuda/streams.h"

static struct memory_event describe(const struct call *call)
{
    const struct request *request = &call->request;
    return (struct memory_event){.address = request->object,
                                 .size = request->size,
                                 .second = request->detail,
                                 .context = call->open.context,
                                 .kind = request->kind,
                                 .device = call->open.device,
                                 .stream = call->stream && call->stream->described ? call->stream->id : 0,
                                 .stream_device =
                                     (int16_t)(call->context ? call->context->device : NO_DEVICE),
                                 .stream_kind = call->stream ? call->stream->kind : 0};
}

void allocate_before(struct call *call)
{
    shared_ram_before(call);
    if (!(call->row->flags & (QUIET | ON_STREAM)))
        poller_hinder(call);
    if (call->request.kind == MEMORY_POOL && call->request.pool)
        pool_describe(call);
    if (call->request.kind == MEMORY_MANAGED && !call->capturing)
        managed_reserve(call);
}

void allocate_after(struct call *call)
{
    const struct request *request = &call->request;
    struct memory_event event = describe(call);
    if (call->result == CUDA_SUCCESS && request->out)
        event.address = *(uint64_t *)request->out;
    if (event.kind == MEMORY_MANAGED && call->row->flags & ON_STREAM)
        event.context = 0; /* a pool outlives it */
    if (call->counted)
        managed_settle(call, event.address, event.context);
    shared_ram_after(call);
    if (call->result != CUDA_SUCCESS)
        return;
    if (request->size_out)
        event.size = *request->size_out * request->rows;
    if (request->properties) {
        const CUmemLocation *location = &request->properties->location;
        event.device = location->type == CU_MEM_LOCATION_TYPE_DEVICE ? location->id : NO_DEVICE;
    }
    /* A graph's memory comes and goes with its replays. */
    if (call->capturing || !call->recording) {
        if (event.kind == MEMORY_ARRAY || event.kind == MEMORY_VIRTUAL)
            return;
        event.kind = MEMORY_FOREIGN;
    }
    EMIT(ALLOCATION, &event);
    if (event.stream)
        order_stepped();
    if (event.kind == MEMORY_PINNED)
        sources_allocated(event.address, event.size, event.context);
    self.allocated = true;
}

static bool is_real_free(const struct call *call)
{
    return call->request.object && !call->capturing;
}

/* No other thread can be given a mapping's addresses, which the program reserved. One call can end many
 * mappings, so it is recorded once it has succeeded and never has to be undone. */
static bool is_unmapping(const struct call *call)
{
    return call->request.kind == MEMORY_MAPPING;
}

void free_before(struct call *call)
{
    struct memory_event event = describe(call);
    if (!is_real_free(call) || is_unmapping(call))
        return;
    if (event.kind == MEMORY_PINNED || event.kind == MEMORY_DEVICE)
        sources_freeing(event.address);
    if (event.kind == MEMORY_DEVICE || event.kind == MEMORY_POOL)
        managed_detach(call);
    EMIT(FREE, &event);
    if (event.stream)
        order_stepped();
}

void free_after(struct call *call)
{
    struct memory_event event = describe(call);
    if (call->counted)
        managed_release(call);
    if (is_unmapping(call) && call->result == CUDA_SUCCESS)
        EMIT(FREE, &event);
    else if (!is_unmapping(call) && is_real_free(call) && call->result != CUDA_SUCCESS)
        EMIT(FREE_FAILED, &event);
}

void advise_after(struct call *call)
{
    struct memory_event event = describe(call);
    event.device = call->request.device;
    if (call->result == CUDA_SUCCESS)
        EMIT(ADVICE, &event);
}
