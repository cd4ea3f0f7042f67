/* Records of events, and the waits and queries by which the host learns that work has finished. */
#include "preload/cuda/families.h"

#include "base/hash.h"
#include "preload/core/queue.h"
#include "preload/cuda/marks.h"
#include "preload/cuda/sources.h"

enum { ANSWER_LIMIT = 1024 };

static _Atomic uint64_t steps;

void order_stepped(void)
{
    steps++;
}

static struct order_event describe(const struct call *call)
{
    struct order_event event = {.object = call->request.object,
                                .device = (int16_t)(call->context ? call->context->device : NO_DEVICE)};
    if (call->stream) {
        event.stream = call->stream->id;
        event.stream_kind = call->stream->kind;
    }
    return event;
}

void record_after(struct call *call)
{
    if (call->result != CUDA_SUCCESS)
        return;
    struct order_event event = describe(call);
    if (call->stream) {
        event.position = call->stream->submitted;
        event.context = call->open.context;
        /* Another stream may wait here, and only marked work can be named as what it waits for. */
        if (call->may_call_cuda)
            marks_cover_tail(call->stream);
    }
    EMIT(RECORDED, &event);
    order_stepped();
}

void sync_before(struct call *call)
{
    if (call->stream)
        call->position = call->stream->submitted;
}

void sync_after(struct call *call)
{
    if (call->result != CUDA_SUCCESS)
        return;
    struct order_event event = describe(call);
    event.position = call->position;
    event.began = call->began;
    if (call->row->flags & WAITS_CONTEXT)
        event.context = call->open.context;
    sources_check(event.context ? EVERY_STREAM : event.stream);
    EMIT(SYNCED, &event);
}

/* A program may poll what has finished millions of times, so an answer is told once. The legacy stream's is
 * also about other streams. */
static void tell_finished(struct order_event event, const struct stream *stream)
{
    static _Atomic uint64_t told[ANSWER_LIMIT];
    uint64_t about = hash_step(event.object, event.stream);
    uint64_t answer = hash_step(hash_step(about, steps), stream ? stream->submitted : 0);
    _Atomic uint64_t *last = &told[(about >> 32) % ANSWER_LIMIT];
    if (*last == answer && (event.object || (stream && stream->kind != STREAM_LEGACY)))
        return;
    sources_check(event.stream);
    EMIT(QUERIED, &event);
    *last = answer;
}

/* A stream that could be queried is not capturing, nor is this a callback. */
void query_after(struct call *call)
{
    if (call->result != CUDA_SUCCESS || !call->recording)
        return;
    if (!call->request.object)
        stream_locate(call, NULL);
    struct order_event event = describe(call);
    tell_finished(event, call->stream);
    if ((event.object = call->request.start_event))
        tell_finished(event, NULL);
}

void share_after(struct call *call)
{
    const struct request *request = &call->request;
    if (call->result == CUDA_SUCCESS)
        EMIT(SHARED,
             &(struct handle_event){.object = request->out ? *(uint64_t *)request->out : request->handle});
}
