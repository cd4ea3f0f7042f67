/* Follows event, value and semaphore waits, and the default stream's ordering. */
#include "model/waits.h"

#include "common/calls.h"

enum { CHAIN_LIMIT = 64 };

const struct work *waits_last_suspect(const struct stream *stream)
{
    const struct work *last = stream->queue;
    for (const struct work *next; (next = last->next); last = next) {
        bool covered = next->event.position <= stream->pending;
        bool swapped = (last->event.flags | next->event.flags) & WORK_RACED;
        if (!covered && !swapped && !(next->event.flags & WORK_OVERLAPS))
            break;
    }
    return last;
}

static struct stream *stream_that_will(const struct streams *streams, const struct stream *waiter,
                                       enum work_kind kind, uint64_t object)
{
    EACH (stream, streams->by_id)
        for (const struct work *work = stream == waiter ? NULL : stream->queue; work; work = work->next)
            if (work->event.kind == kind && work->event.object == object)
                return stream;
    return NULL;
}

static struct stream *awaited_by(const struct streams *streams, const struct stream *stream,
                                 const struct work *work)
{
    if (work->event.kind == WORK_WAIT_VALUE)
        return stream_that_will(streams, stream, WORK_WRITE_VALUE, work->event.object);
    if (work->event.kind == WORK_WAIT_SEMAPHORE)
        return stream_that_will(streams, stream, WORK_SIGNAL_SEMAPHORE, work->event.object);
    struct stream *other = work->awaited.stream ? streams_find(streams, work->awaited.stream) : NULL;
    return other && other != stream && other->queue && other->queue->event.position <= work->awaited.position
               ? other
               : NULL;
}

static bool ordered_by_default(const struct stream *a, const struct stream *b)
{
    return a->context == b->context && a->kind != STREAM_NON_BLOCKING && b->kind != STREAM_NON_BLOCKING &&
           (a->kind == STREAM_LEGACY) != (b->kind == STREAM_LEGACY);
}

struct stream *waits_blocker(const struct streams *streams, const struct stream *stream)
{
    if (!stream->queue)
        return NULL;
    /* A kernel that overlaps or raced with the oldest does not hold that one up, so only the mark's own range
     * counts. */
    const struct work *work = stream->queue;
    do {
        struct stream *awaited = awaited_by(streams, stream, work);
        if (awaited)
            return awaited;
        work = work->next;
    } while (work && work->event.position <= stream->pending);

    EACH (other, streams->by_id)
        if (other->queue && other->queue->order < stream->queue->order && ordered_by_default(stream, other))
            return other;
    return NULL;
}

struct stream *waits_root(const struct streams *streams, struct stream *stream)
{
    struct stream *at = stream;
    for (int steps = 0; steps < CHAIN_LIMIT; steps++) {
        struct stream *blocker = waits_blocker(streams, at);
        if (!blocker)
            return at;
        if (blocker == stream)
            return stream;
        at = blocker;
    }
    return at;
}

bool waits_call_on(const struct streams *streams, const struct open_call *call, const struct stream *stream)
{
    unsigned flags = call_rows[call->row].flags;
    uint32_t recorded_on;
    uint64_t position;
    if (!stream->queue)
        return false;
    if (flags & WAITS_EVENT)
        return streams_event_position(streams, call->object, &recorded_on, &position)
                   ? stream->id == recorded_on && stream->queue->event.position <= position
                   : stream->context->id == call->context;
    if (flags & (WAITS_CONTEXT | MAY_FILL))
        return stream->context->id == call->context || (!call->context && flags & WAITS_CONTEXT);
    if (!(flags & WAITS_STREAM))
        return false;
    /* A default stream that has had no work of its own is not in the model, yet waits for the blocking
     * streams. */
    const struct stream *own = streams_find(streams, call->stream);
    if (!own)
        return stream->context->id == call->context && stream->kind != STREAM_NON_BLOCKING;
    return own == stream || ordered_by_default(own, stream);
}
