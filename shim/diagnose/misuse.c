/* call-in-callback and fork-after-init: the two misuses whose error messages mislead most. */
#include "diagnose/families.h"

/* A callback is running, so it is the first unfinished one of its stream. With several such streams, any
 * could be it. */
static const struct work *running_callback(const struct model *model)
{
    const struct work *found = NULL;
    EACH (stream, model->streams.by_id) {
        const struct work *work = stream->queue;
        while (work && work->event.kind != WORK_HOST_FUNCTION)
            work = work->next;
        if (work && found && origin_site(&work->origin) != origin_site(&found->origin))
            return NULL;
        found = work ? work : found;
    }
    return found;
}

/* The driver's threads also run tools' code, which may call CUDA, so it takes the user's own frame or a
 * refusal. */
void call_in_callback(struct diagnosis *diagnosis, const struct origin *origin, bool refused)
{
    if ((!refused && !(origin->stack && origin->stack->user)) ||
        !first_time(diagnosis, FINDING_call_in_callback, origin, 0))
        return;
    const struct work *callback = running_callback(diagnosis->model);
    json_t *finding = begin_finding(diagnosis, FINDING_call_in_callback,
                                    describe_origin(diagnosis->model, origin, FULL), true);
    if (callback)
        put(finding, "callback", describe_work(diagnosis->model, callback, FULL));
    submit(diagnosis, finding);
}

void fork_after_init(struct diagnosis *diagnosis, const struct event *event, const struct origin *origin)
{
    json_t *finding = begin_error_finding(diagnosis, FINDING_fork_after_init, event, origin, true);
    put(finding, "initialised", diagnosis->forked);
    diagnosis->forked = NULL;
    submit(diagnosis, finding);
}
