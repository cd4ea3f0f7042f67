/* A call that differs comes first. Failing that, waits are followed to a rank that waits for nobody, or round
 * in a circle. Only where every rank has arrived is the transport in question. */
#include "ranks/nccl/disagreement.h"

#include <math.h>

#include "log/phrases.h"
#include "ranks/nccl/absences.h"
#include "ranks/nccl/mismatches.h"

enum { MISMATCHES_READ = 4, ORDERS_COMPARED = 64 };

/* The wait that holds up a rank which this one is missing. */
static struct wait *next_wait(const struct waits *waits, const struct wait *wait)
{
    EACH_SIDE(side, wait->row)
    {
        const json_t *index = json_object_get(waits->held_up, get_text(side->process, path));
        if (wait_is_for(wait, side) && index)
            return &waits->all[json_integer_value(index)];
    }
    return NULL;
}

static json_t *describe_circle(const struct waits *waits, const struct wait *first)
{
    json_t *disagreement = disagreement_new(first->row, "circle", first->sequence);
    const struct wait *wait = first;
    bool only_transfers = true;
    do {
        only_transfers &= strchr(wait->row->channel, '>') != NULL;
        wait_add_sides(disagreement, wait, true);
        if (!get_is(disagreement, communicator, get_text(wait->row->sides->member, communicator)))
            put_text(disagreement, reason, "order");
    } while ((wait = next_wait(waits, wait)) != first);
    return disagreement_finish(
        disagreement,
        get_is(disagreement, reason, "order")
            ? "Ranks wait for each other on different communicators, as when they use them in opposite "
              "orders."
        : only_transfers
            ? "Ranks wait for each other in a circle. Sends and receives that depend on each other belong "
              "in one group."
            : "Ranks wait for each other in different calls, as when one has skipped a call or makes them in "
              "another order.");
}

static json_t *find_circle(const struct waits *waits)
{
    EACH_WAIT(start, waits)
    {
        struct wait *wait = start;
        size_t steps = 0;
        for (; wait && !wait->visited; wait = next_wait(waits, wait), steps++)
            wait->visited = true;
        /* Is the wait that was met again one of this walk's? */
        for (const struct wait *own = start; wait && steps--; own = next_wait(waits, own))
            if (own == wait)
                return describe_circle(waits, wait);
    }
    return NULL;
}

static bool has_everybody(const struct wait *wait)
{
    return !wait->absence && !wait_lacks_logs(wait);
}

/* By path, the order of the operation that each process waits in. */
static json_t *orders_in(const struct wait *wait)
{
    json_t *orders = json_object();
    EACH_SIDE(side, wait->row)
    if (side->waits && !wait->row->by_member && strcmp(wait->row->channel, "all") == 0)
        json_put(orders, get_text(side->process, path), json_incref(get(get(side->channel, waiting), order)));
    return orders;
}

/* On streams of their own both kernels seem to run, though one may be keeping the other off the GPU. */
static json_t *describe_inversion(const struct wait *one, const json_t *orders, const struct wait *other)
{
    json_t *disagreement = disagreement_new(one->row, "order", one->sequence);
    bool seen[2] = {false, false};
    EACH_SIDE(side, other->row)
    {
        const json_t *order = json_object_get(orders, get_text(side->process, path));
        json_t *own = get(side->channel, waiting);
        if (!order || !side->waits || strcmp(other->row->channel, "all") != 0)
            continue;
        bool before = get_number(own, order) < json_integer_value(order);
        const char *text =
            words("called %s, %s, %s %s", called_text(own), row_place(other->row, other->sequence),
                  before ? "before" : "after", row_place(one->row, one->sequence));
        disagreement_add(disagreement, other->row, side, text, text, own);
        seen[before] = true;
    }
    if (seen[0] && seen[1])
        return disagreement_finish(disagreement,
                                   "Ranks used two communicators in opposite orders, and wait on both.");
    json_decref(disagreement);
    return NULL;
}

static json_t *find_inversion(const struct waits *waits)
{
    json_t *disagreement = NULL;
    for (size_t i = 0; i < waits->count && i < ORDERS_COMPARED && !disagreement; i++) {
        json_t *orders = has_everybody(&waits->all[i]) ? orders_in(&waits->all[i]) : NULL;
        for (size_t j = i + 1; json_object_size(orders) && j < waits->count && !disagreement; j++)
            if (has_everybody(&waits->all[j]))
                disagreement = describe_inversion(&waits->all[i], orders, &waits->all[j]);
        json_decref(orders);
    }
    return disagreement;
}

static bool is_in_graph(const struct side *side)
{
    return get_flag(get(side->channel, waiting), in_graph);
}

/* A rank that came only after another was last seen may not have waited with it. A graph that has only run
 * for a while may be computing. */
static bool all_wait_and_agree(const struct wait *wait)
{
    double came = -INFINITY, left = INFINITY;
    EACH_SIDE(side, wait->row)
    {
        if (!side->waited || !(row_is_start_up(wait->row) || side_hash(side, wait->sequence)) ||
            (is_in_graph(side) && !get(side->member, aborted) &&
             !get_is(get(side->process, finding), kind, "stuck-kernel")))
            return false;
        came = fmax(came, side_came(side));
        left = fmin(left, side_last_seen(side));
    }
    return has_everybody(wait) && came < left && !row_shows_mismatch(wait->row);
}

static json_t *describe_graph_wait(const struct wait *wait)
{
    json_t *disagreement = disagreement_new(wait->row, "in-graph", wait->sequence);
    wait_add_sides(disagreement, wait, false);
    return disagreement_finish(
        disagreement,
        words(
            "Every rank has issued %s, and they agree. It is in a graph, whose progress cannot be seen, so a "
            "rank may be at any of its kernels. A run without the graph would show where.",
            row_place(wait->row, wait->sequence)));
}

static json_t *describe_agreement(const struct wait *wait)
{
    EACH_SIDE(side, wait->row)
    if (is_in_graph(side))
        return describe_graph_wait(wait);
    bool ever_finished = false;
    EACH_SIDE(side, wait->row)
    EACH_ITEM (channel, get(side->member, channels))
        ever_finished |= get_number(channel, finished) && !get_is(channel, channel, "splits");
    json_t *disagreement =
        disagreement_new(wait->row, ever_finished ? "agreed" : "transport", wait->sequence);
    wait_add_sides(disagreement, wait, false);
    put_text(disagreement, nccl_variables, get_text(wait->row->sides->process, nccl_variables));
    EACH_SIDE(side, wait->row)
    put_flag(disagreement, variables_differ,
             !get_is(disagreement, nccl_variables, get_text(side->process, nccl_variables)));
    return disagreement_finish(
        disagreement,
        words("Every rank has arrived at %s, and they agree. %s", row_place(wait->row, wait->sequence),
              ever_finished
                  ? "Earlier ones finished, so suspect a link or a GPU that has failed since."
                  : "Nothing has ever finished on it, so suspect the transport: the network, or the links "
                    "between the GPUs."));
}

static json_t *explain_waits(const struct waits *waits, const json_t *run)
{
    const struct wait *absence = absence_find(waits, true);
    if (absence)
        return absence_explain(waits, absence);
    json_t *found = find_circle(waits);
    if (found || (found = find_inversion(waits)))
        return found;
    EACH_WAIT(wait, waits)
    if (row_is_start_up(wait->row) && wait_lacks_logs(wait))
        return absence_of_logs(wait, run);
    /* A group's transfers end together, so one that lacks its peer holds up those that have theirs. */
    EACH_WAIT(wait, waits)
    {
        bool held_elsewhere = false;
        EACH_SIDE(side, wait->row)
        held_elsewhere |= !waiting_is_free(waits, side, false);
        if (!held_elsewhere && all_wait_and_agree(wait))
            return describe_agreement(wait);
    }
    return (absence = absence_find(waits, false)) ? absence_explain(waits, absence) : NULL;
}

static json_t *first_mismatch(const struct table *table, bool left_behind)
{
    json_t *first = NULL;
    for (size_t i = 0, read = 0; i < table->count && read < MISMATCHES_READ; i++) {
        if (table->rows[i].left_behind != left_behind || !row_shows_mismatch(&table->rows[i]))
            continue;
        read++;
        json_t *found = row_first_mismatch(&table->rows[i]);
        bool earlier = !first || get_real(found, time) < get_real(first, time);
        json_decref(earlier ? first : found);
        first = earlier ? found : first;
    }
    return first;
}

/* Where most ranks made one call, those that made another are the ones to look at. */
static void put_minority(json_t *disagreement)
{
    json_t *by_shape = json_object(), *ranks, *odd = json_array();
    const char *shape;
    size_t total = 0;
    bool majority = false;
    EACH_ITEM (side, get(disagreement, sides))
        EACH_ITEM (rank, get_flag(side, by_member) ? NULL : get(side, ranks)) {
            file_under(by_shape, count_text(get_number(get(side, nccl_operation), shape)), rank);
            total++;
        }
    json_object_foreach (by_shape, shape, ranks)
        if (2 * json_array_size(ranks) > total)
            majority = true;
        else
            json_array_extend(odd, ranks);
    put_list(disagreement, ranks, json_incref(majority ? odd : NULL));
    json_decref(odd);
    json_decref(by_shape);
}

static json_t *explain_table(const struct table *table, const json_t *run)
{
    struct waits waits = waiting_of(table);
    json_t *disagreement = explain_waits(&waits, run);
    waiting_free(&waits);
    return disagreement;
}

/* A wait that a rank has moved on from no longer holds it up, and must not hide a later one. What is wrong on
 * that same communicator cannot be told without it, though. */
static json_t *explain_later_waits(const json_t *run)
{
    struct table table = table_of(run, false);
    json_t *disagreement = explain_table(&table, run);
    for (const struct row *row = table.rows; row < table.rows + table.count; row++)
        if (row->left_behind &&
            get_is(disagreement, communicator, get_text(row->sides->member, communicator))) {
            json_decref(disagreement);
            disagreement = NULL;
        }
    table_free(&table);
    return disagreement;
}

json_t *disagreement_in(const json_t *run)
{
    struct table table = table_of(run, true);
    json_t *disagreement = first_mismatch(&table, false);
    if (!disagreement && table.given_up)
        disagreement = explain_later_waits(run);
    if (!disagreement)
        disagreement = explain_table(&table, run);
    if (!disagreement)
        disagreement = first_mismatch(&table, true);
    if (get(disagreement, time))
        put_minority(disagreement);
    table_free(&table);
    return disagreement;
}
