// Streams, the default ones too, and the values that they wait for and write.
#include "driver.h"

// A thread's own default stream in one context. The context's id tells it from one since destroyed.
struct own_stream {
    CUcontext context;
    uint64_t context_id;
    void *handle;
    struct own_stream *next;
};
static pthread_key_t own_streams;

struct stream *stream_create(CUcontext context, unsigned flags)
{
    static uint64_t last_id;
    struct stream *stream = allocate(sizeof *stream);
    *stream = (struct stream){.context = context, .flags = flags, .id = ++last_id};
    return stream;
}

void stream_destroy(void *object)
{
    struct stream *stream = object;
    capture_forget(stream);
    stream->destroyed = true;
    if (!stream->head)
        free(stream);
}

static void end_own_streams(void *list)
{
    struct own_stream *own, *following;
    if (forked)
        return;
    pthread_mutex_lock(&driver_lock);
    LL_FOREACH_SAFE ((struct own_stream *)list, own, following) {
        if (own->context->alive && !own->context->dying && own->context->id == own->context_id)
            handle_destroy(own->handle, STREAM);
        free(own);
    }
    pthread_mutex_unlock(&driver_lock);
}

static struct stream *own_stream(CUcontext context)
{
    static bool has_key;
    if (!has_key && pthread_key_create(&own_streams, end_own_streams))
        die("no thread-specific key is left");
    has_key = true;
    struct own_stream *list = pthread_getspecific(own_streams), *own;
    LL_SEARCH_SCALAR(list, own, context, context);
    if (!own) {
        own = allocate(sizeof *own);
        *own = (struct own_stream){.context = context, .next = list};
        pthread_setspecific(own_streams, own);
    }
    if (own->context_id != context->id) {
        own->context_id = context->id;
        own->handle = handle_create(STREAM, context, stream_create(context, 0), stream_destroy);
    }
    return handle_object(own->handle, STREAM);
}

static bool is_default(CUstream handle)
{
    return !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

CUresult stream_find(CUstream handle, struct stream **stream)
{
    if (!is_default(handle)) {
        *stream = handle_object(handle, STREAM);
        return *stream ? context_check((*stream)->context) : CUDA_ERROR_INVALID_HANDLE;
    }
    CUcontext context = current_context();
    TRY(context_check(context));
    *stream = handle == CU_STREAM_PER_THREAD || (!handle && self.per_thread) ? own_stream(context)
                                                                             : context->legacy;
    return CUDA_SUCCESS;
}

CUresult stream_submit(CUstream handle, const struct work *work)
{
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    return work_submit(stream, work, NULL);
}

static CUresult find_for_query(CUstream handle, struct stream **stream)
{
    TRY(stream_find(handle, stream));
    if ((*stream)->capture)
        return capture_invalidate((*stream)->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    TRY(capture_check_legacy(*stream, true));
    if (*stream == (*stream)->context->legacy)
        work_join_blocking_streams(*stream);
    return CUDA_SUCCESS;
}

CUresult stream_synchronize(CUstream handle)
{
    struct stream *stream;
    TRY(find_for_query(handle, &stream));
    return stream->tail ? work_wait(stream->context, stream->tail) : CUDA_SUCCESS;
}

DRIVER(cuStreamSynchronize, NO_CAPTURE)
{
    return stream_synchronize(p->hStream);
}

DRIVER(cuStreamQuery, NO_CAPTURE)
{
    struct stream *stream;
    TRY(find_for_query(p->hStream, &stream));
    return stream->tail ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

DRIVER(cuStreamCreateWithPriority, CONTEXT)
{
    if (p->flags & ~CU_STREAM_NON_BLOCKING)
        return CUDA_ERROR_INVALID_VALUE;
    struct stream *stream = stream_create(current_context(), p->flags);
    stream->priority = p->priority;
    *p->phStream = handle_create(STREAM, stream->context, stream, stream_destroy);
    return CUDA_SUCCESS;
}

DRIVER(cuStreamCreate, CONTEXT)
{
    return sim_cuStreamCreateWithPriority(&(cuStreamCreateWithPriority_arguments){p->phStream, p->Flags, 0});
}

DRIVER(cuStreamDestroy_v2, NO_CALLBACK)
{
    struct stream *stream;
    if (is_default(p->hStream))
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(stream_find(p->hStream, &stream));
    return handle_destroy(p->hStream, STREAM);
}

#define GET(output, member)                                                                                  \
    struct stream *stream;                                                                                   \
    TRY(stream_find(p->hStream, &stream));                                                                   \
    *(output) = stream->member;                                                                              \
    return CUDA_SUCCESS

DRIVER(cuStreamGetCtx, NO_CALLBACK)
{
    GET(p->pctx, context);
}

DRIVER(cuStreamGetFlags, NO_CALLBACK)
{
    GET(p->flags, flags);
}

DRIVER(cuStreamGetPriority, NO_CALLBACK)
{
    GET(p->priority, priority);
}

DRIVER(cuStreamGetId, NO_CALLBACK)
{
    GET(p->streamId, id);
}

#if CUDA_VERSION >= 12050
DRIVER(cuStreamGetCtx_v2, NO_CALLBACK)
{
    if (p->pGreenCtx)
        *p->pGreenCtx = NULL;
    GET(p->pCtx, context);
}
#endif

static CUresult submit_value(enum work_kind kind, CUstream stream, CUdeviceptr address, uint64_t value,
                             uint64_t size, unsigned flags)
{
    if (address % size || !block_covers(address, size))
        return CUDA_ERROR_INVALID_VALUE;
    return stream_submit(stream, &(struct work){.kind = kind,
                                                .address = address,
                                                .blocks = {address},
                                                .value = value,
                                                .size = size,
                                                .flags = flags});
}

DRIVER(cuStreamWaitValue32_v2, NO_CALLBACK)
{
    return submit_value(WAIT_VALUE, p->stream, p->addr, p->value, 4, p->flags);
}

DRIVER(cuStreamWaitValue64_v2, NO_CALLBACK)
{
    return submit_value(WAIT_VALUE, p->stream, p->addr, p->value, 8, p->flags);
}

DRIVER(cuStreamWriteValue32_v2, NO_CALLBACK)
{
    return submit_value(WRITE_VALUE, p->stream, p->addr, p->value, 4, p->flags);
}

DRIVER(cuStreamWriteValue64_v2, NO_CALLBACK)
{
    return submit_value(WRITE_VALUE, p->stream, p->addr, p->value, 8, p->flags);
}
