/* What stalls and faults share in naming work. */
#include "diagnose/suspects.h"

bool stream_may_hide_work(const struct model *model, const struct stream *stream)
{
    uint64_t unseen = model->streams.unseen;
    if (stream->queue && stream->queue->event.position != stream->finished + 1)
        return true;
    return unseen && stream->last_finished <= unseen && stream->context->synced <= unseen;
}

void add_candidate(json_t *finding, const struct model *model, const struct work *work)
{
    if (!get(finding, "candidates"))
        put(finding, "candidates", json_array());
    json_t *candidates = get(finding, "candidates");
    if (json_array_size(candidates) < CANDIDATES_SHOWN)
        json_array_append_new(candidates, describe_work(model, work, FULL));
    put_number(finding, "candidate_count", get_number(finding, "candidate_count") + 1);
}
