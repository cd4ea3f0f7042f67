/* Goes by the order of the ranks' ends, since no signal tells a launcher's doing from a failure. */
#include "ranks/deaths.h"

#include <math.h>

#include "base/checked.h"
#include "ranks/story.h"

/* Ranks that end alike within this many seconds are taken to have one cause. */
#define TOGETHER 0.1

struct ending {
    double time;
    int64_t signal, status;
};

static struct ending ending_of(const json_t *process)
{
    const json_t *end = get(process, end);
    return (struct ending){get_real(process, last_seen), get_number(end, signal), get_number(end, status)};
}

/* The time of the last abort that ended an unfinished operation, or 0. */
static double gave_up_at(const json_t *process)
{
    double time = 0;
    EACH_ITEM (member, get(process, communicators))
        EACH_ITEM (channel, get(member, aborted) ? get(member, channels) : NULL)
            if (get(channel, waiting))
                time = fmax(time, get_real(process, time) + get_real(member, aborted));
    return time;
}

/* A rank that makes a communicator and uses it has got over what went wrong before. */
static double went_on_at(const json_t *process)
{
    double time = 0;
    EACH_ITEM (member, get(process, communicators))
        if (get(member, channels))
            time = fmax(time, get_real(process, time) + get_real(get(member, created), t));
    return time;
}

/* Logs that were copied from a running job all stop, each at its last change, so those do not count. */
static double last_wait(const json_t *run)
{
    double time = 0;
    EACH_ITEM (process, run) {
        if (!get(process, rank) || !(get_flag(process, running) || get(process, end)))
            continue;
        bool waits = get_flag(process, stalled) && story_waits_for_peers(process);
        time = fmax(time, waits ? get_real(process, last_seen) : gave_up_at(process));
    }
    return time;
}

static bool was_cut_short(const json_t *process)
{
    if (get_flag(process, stalled) || get_is(process, doing, "failed"))
        return false;
    return get(process, end) ? story_ended_badly(process) : !get(process, idle);
}

static void put_earlier_end(json_t *process, const struct ending *bad, size_t count)
{
    struct ending own = ending_of(process);
    double since = went_on_at(process), first = own.time;
    for (const struct ending *other = bad; other < bad + count; other++) {
        bool alike = other->signal == own.signal && other->status == own.status;
        if (other->time > since && other->time < own.time - (alike ? TOGETHER : 0))
            first = fmin(first, other->time);
    }
    if (first < own.time)
        put(process, ended_after, json_real(first));
}

void deaths_mark(const json_t *run)
{
    struct ending *bad = checked(calloc(json_array_size(run) + 1, sizeof *bad));
    size_t count = 0;
    EACH_ITEM (process, run)
        if (get(process, rank) && story_ended_badly(process))
            bad[count++] = ending_of(process);
    double waited_until = last_wait(run);
    EACH_ITEM (process, run) {
        if (!get(process, rank) || get_flag(process, running))
            continue;
        put_earlier_end(process, bad, count);
        bool early = was_cut_short(process) && get_real(process, last_seen) + LONG_WAIT <= waited_until;
        put_flag(process, ended_early, early);
        put_flag(process, died_first,
                 early && !get(process, ended_after) && !get_is(get(process, end), how, "exit") &&
                     gave_up_at(process) <= went_on_at(process));
    }
    free(bad);
}
