/* Times of different ranks are compared by their hosts' clocks, and only where one has given up or ended. */
#include "ranks/nccl/waiting.h"

#include <math.h>
#include <signal.h>
#include <sys/param.h>

#include "base/checked.h"
#include "log/phrases.h"
#include "ranks/nccl/mismatches.h"
#include "ranks/story.h"

static bool has_given_up(const struct side *side)
{
    const json_t *end = get(side->process, end);
    return get(side->member, aborted) || get_is(end, how, "exit") || get_is(end, how, "on-hang") ||
           get_number(end, signal) == SIGABRT;
}

/* One that aborted before the other's end was the first to fail, however slowly it exits. */
static bool was_swept(const struct wait *wait, const struct side *side)
{
    double failure = get_real(side->process, ended_after);
    return get(side->process, ended_after) && failure < side_last_seen(side) &&
           failure < wait->began + LONG_WAIT;
}

static enum absence absence_of(const struct wait *wait, const struct side *side)
{
    if (side->started < wait->sequence)
        return was_swept(wait, side) ? SWEPT : NOT_ARRIVED;
    bool cut_short = !side->waited && side->finished < wait->sequence;
    if (cut_short && get_flag(side->process, died_first))
        return DIED;
    if (get_number(stated_operation(side->channel), sequence) == wait->sequence &&
        side_came(side) > wait->given_up)
        return TOO_LATE;
    return cut_short && has_given_up(side) && side_last_seen(side) + LONG_WAIT <= wait->lasted ? LEFT
                                                                                               : PRESENT;
}

bool wait_is_for(const struct wait *wait, const struct side *side)
{
    return wait->absence && absence_of(wait, side) == wait->absence;
}

bool wait_lacks_logs(const struct wait *wait)
{
    return (int64_t)wait->row->count < wait->row->expected;
}

/* A rank can finish what another has not begun: the root of a broadcast, or one whose log is the newer. */
static struct wait wait_of(const struct row *row)
{
    struct wait wait = {.row = row, .began = INFINITY, .given_up = INFINITY};
    int64_t least = INT64_MAX, furthest = 0, finished = INT64_MAX;
    EACH_SIDE(side, row)
    {
        least = MIN(least, side->started);
        if (side->waited && has_given_up(side))
            wait.given_up = fmin(wait.given_up, side_last_seen(side));
        if (!side->waits)
            continue;
        furthest = MAX(furthest, side->started);
        finished = MIN(finished, side->finished);
        wait.began = fmin(wait.began, side_came(side));
        wait.lasted = fmax(wait.lasted, side_last_seen(side));
    }
    if (!furthest)
        return (struct wait){0};
    wait.sequence = (least < furthest ? MAX(least, finished) : finished) + 1;
    EACH_SIDE(side, row)
    {
        enum absence own = absence_of(&wait, side);
        wait.absence = own && (!wait.absence || own < wait.absence) ? own : wait.absence;
    }
    return wait;
}

struct waits waiting_of(const struct table *table)
{
    struct waits waits = {checked(calloc(table->count + 1, sizeof *waits.all)), 0, json_object(),
                          json_object()};
    for (const struct row *row = table->rows; row < table->rows + table->count; row++) {
        struct wait *wait = &waits.all[waits.count];
        if (!(*wait = wait_of(row)).row)
            continue;
        EACH_SIDE(side, row)
        {
            /* A process with several ranks of its own may wait with one and be missed with another. */
            if (!side->waits || wait_is_for(wait, side) || row->by_member)
                continue;
            json_put(waits.waiting, get_text(side->process, path), json_true());
            if (wait->absence || wait_lacks_logs(wait))
                json_put(waits.held_up, get_text(side->process, path), json_integer((int64_t)waits.count));
        }
        waits.count++;
    }
    return waits;
}

void waiting_free(struct waits *waits)
{
    free(waits->all);
    json_decref(waits->held_up);
    json_decref(waits->waiting);
}

bool waiting_is_free(const struct waits *waits, const struct side *side, bool of_all_waits)
{
    return !json_object_get(of_all_waits ? waits->waiting : waits->held_up, get_text(side->process, path));
}

void wait_add_sides(json_t *disagreement, const struct wait *wait, bool with_place)
{
    const struct row *row = wait->row;
    json_t *looked_up = NULL;
    bool looked = false;
    EACH_SIDE(side, row)
    {
        if (!side->waited || wait_is_for(wait, side))
            continue;
        json_t *call = row_is_start_up(row) ? get(side->member, busy_in) : get(side->channel, waiting);
        if (!row_is_start_up(row) && get_number(call, sequence) < wait->sequence) {
            looked_up = looked ? looked_up : side_operation(row, side, wait->sequence);
            looked = true;
            call = looked_up ? looked_up : call;
        }
        const char *text =
            words("in %s%s at %s%s%s", get_flag(call, in_graph) ? "a graph with " : "", operation_title(call),
                  site_text(call), with_place ? ", " : "", with_place ? row_place(row, wait->sequence) : "");
        bool over = get(side->member, aborted) || !get_flag(side->process, running);
        if (get(side->member, aborted))
            text = words("%s, until the communicator was aborted", text);
        disagreement_add(disagreement, row, side, words("%s %s", over ? "waited" : "waits", text),
                         words("%s %s", over ? "waited" : "wait", text), call);
    }
    json_decref(looked_up);
}
