/* A rank is absent if it has not arrived, came too late, or died or left at once. */
#include "ranks/nccl/absences.h"

#include "log/phrases.h"
#include "ranks/nccl/mismatches.h"
#include "ranks/story.h"

/* One process may hold several of a communicator's ranks. */
static const char *whereabouts_text(const struct row *row, const json_t *process, bool many)
{
    if (!row->by_member)
        return story_phrase(process, (struct telling){.many = many});
    const char *phrase = story_phrase(process, (struct telling){0});
    return get(process, rank) ? words("the job's rank %lld %s", (long long)get_number(process, rank), phrase)
                              : words("process %lld %s", (long long)get_number(process, pid), phrase);
}

static const char *absence_text(const struct wait *wait, const struct side *side, bool many)
{
    const json_t *waiting = get(side->channel, waiting), *failed = get(side->member, failed_in);
    const char *where = whereabouts_text(wait->row, side->process, many), *has = many ? "have" : "has";
    if (wait->absence == TOO_LATE)
        return words("came to %s only after others had given up",
                     called_text(stated_operation(side->channel)));
    if (wait->absence == LEFT && get(side->member, aborted))
        return "called it, but aborted the communicator without waiting";
    if (wait->absence == LEFT || wait->absence == DIED || (waiting && get_flag(side->process, died_first)))
        return words("%s not finished it, and %s", has, where);
    if (get_number(waiting, sequence) == wait->sequence)
        return words("called %s, %s", called_text(waiting),
                     get_flag(waiting, in_open_group) ? "but no ncclGroupEnd followed"
                                                      : words("but it is queued behind other work, and %s%s",
                                                              wait->row->by_member ? ""
                                                              : many               ? "they "
                                                                                   : "the rank ",
                                                              where));
    if (waiting)
        return words("%s not finished the %s, %s", has, ordinal(get_number(waiting, sequence)),
                     called_text(waiting));
    if (failed)
        return words("got %s from %s at %s, and %s", get_text(get(failed, error), name),
                     get_text(failed, call), site_text(failed), where);
    const json_t *latest = get(side->channel, latest);
    return words("%s not %s it%s, and %s", has,
                 get_flag(side->process, running) || get(side->process, end) ? "called" : "logged",
                 latest ? words(" (the %s was at %s)", ordinal(side->issued), site_place(latest)) : "",
                 where);
}

static json_t *describe_absence(const struct waits *waits, const struct wait *wait)
{
    json_t *disagreement = disagreement_new(wait->row, "absent", wait->sequence), *odd = json_array();
    wait_add_sides(disagreement, wait, false);
    EACH_SIDE(side, wait->row)
    {
        if (!wait_is_for(wait, side))
            continue;
        json_t *one = json_text(absence_text(wait, side, false));
        disagreement_add(disagreement, wait->row, side, json_string_value(one),
                         absence_text(wait, side, true), NULL);
        json_decref(one);
        if (!wait->row->by_member && waiting_is_free(waits, side, false))
            json_array_append(odd, get(side->process, rank));
    }
    put_list(disagreement, ranks, odd);
    return disagreement_finish(disagreement,
                               words(wait->absence == TOO_LATE ? "Not every rank arrived in time at %s."
                                     : wait->absence == DIED || wait->absence == LEFT
                                         ? "Not every rank stayed for %s."
                                         : "Not every rank has arrived at %s.",
                                     row_place(wait->row, wait->sequence)));
}

/* Best is a wait for none but free ranks, since every other wait may only follow from it. Worst is one for
 * ranks that only ended after another had. */
const struct wait *absence_find(const struct waits *waits, bool of_all_waits)
{
    const struct wait *found = NULL;
    int best = 0;
    EACH_WAIT(wait, waits)
    {
        bool seen[2] = {false, false};
        EACH_SIDE(side, wait->row)
        seen[waiting_is_free(waits, side, of_all_waits)] |= wait_is_for(wait, side);
        int merit = !seen[true] ? 0 : wait->absence == SWEPT ? 1 : seen[false] ? 2 : 3;
        if (merit > best) {
            best = merit;
            found = wait;
        }
    }
    return found;
}

/* A rank that is ahead of the states' hashes may still have called something else on the way. */
json_t *absence_explain(const struct waits *waits, const struct wait *wait)
{
    bool compared = true;
    EACH_SIDE(side, wait->row)
    compared &= wait->sequence == 1 || side_hash(side, wait->sequence - 1);
    json_t *mismatch = compared ? NULL : row_first_mismatch(wait->row);
    return mismatch ? mismatch : describe_absence(waits, wait);
}

/* Where the communicator is the whole job, its ranks are the job's. */
static bool is_world(const struct row *row)
{
    EACH_SIDE(side, row)
    if (row->by_member || get_number(side->process, rank) != get_number(side->member, rank) ||
        get_number(side->process, world_size) != row->expected)
        return false;
    return true;
}

json_t *absence_of_logs(const struct wait *wait, const json_t *run)
{
    const struct row *row = wait->row;
    json_t *disagreement = disagreement_new(row, "absent", 1), *joined = json_object(), *odd = json_array();
    wait_add_sides(disagreement, wait, false);
    EACH_SIDE(side, row)
    json_put(joined, get_text(side->process, path), json_true());
    EACH_ITEM (process, is_world(row) ? run : NULL) {
        if (!get(process, rank) || json_object_get(joined, get_text(process, path)))
            continue;
        json_t *one = json_sprintf("has not joined it, and %s", story_phrase(process, (struct telling){0}));
        disagreement_add(
            disagreement, row, &(struct side){.process = process}, json_string_value(one),
            words("have not joined it, and %s", story_phrase(process, (struct telling){.many = true})), NULL);
        json_array_append(odd, get(process, rank));
        json_decref(one);
    }
    json_decref(joined);
    put_list(disagreement, ranks, odd);
    return disagreement_finish(disagreement, words("These logs show only %s at %s.",
                                                   plural((int64_t)row->count, "rank"), row_place(row, 1)));
}
