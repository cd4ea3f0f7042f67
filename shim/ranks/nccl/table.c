/* Matches communicators by their ids, and gathers the sides of what is found. */
#include "ranks/nccl/table.h"

#include <math.h>
#include <stdio.h>

#include "base/checked.h"
#include "log/phrases.h"
#include "ranks/merge.h"
#include "ranks/story.h"

#define GIVING_UP 10.0 /* seconds */

/* The pairs below are [process, member]. */
static const json_t *member_of(const json_t *pair)
{
    return json_array_get(pair, 1);
}

static int by_member_rank(const void *left, const void *right)
{
    return COMPARE(get_number(member_of(*(json_t *const *)left), rank),
                   get_number(member_of(*(json_t *const *)right), rank));
}

/* NCCL_COMM_ID gives several communicators one id, and then nothing tells them apart. */
static bool is_one_communicator(const json_t *pairs)
{
    const json_t *previous = NULL;
    EACH_ITEM (pair, pairs) {
        const json_t *member = member_of(pair);
        if (get_number(member, rank) < 0 || get_number(member, rank) >= get_number(member, members) ||
            (previous && (get_number(member, rank) == get_number(previous, rank) ||
                          get_number(member, members) != get_number(previous, members))))
            return false;
        previous = member;
    }
    return true;
}

static bool lacks_ranks(const json_t *pairs)
{
    json_t *seen = json_object();
    EACH_ITEM (pair, pairs)
        if (get(json_array_get(pair, 0), rank))
            json_put(seen, get_text(json_array_get(pair, 0), path), json_true());
    bool lacks = json_object_size(seen) < json_array_size(pairs);
    json_decref(seen);
    return lacks;
}

static bool is_long_wait(const json_t *process, const json_t *member, double since)
{
    if (get(member, aborted))
        return get_real(member, aborted) - since >= LONG_WAIT;
    return get_flag(process, stalled) || get_real(process, seconds) - since >= story_patience(process);
}

/* A blocking call is one of the state's open calls. A non-blocking one becomes that only at the timeout. */
static bool is_starting(const json_t *process, const json_t *member)
{
    const json_t *call = get(member, busy_in);
    bool open = false;
    EACH_ITEM (each, get(process, calls))
        open |= get_number(each, thread) == get_number(call, thread);
    return open && strncmp(get_text(call, call), "ncclCommInit", 12) == 0;
}

static void add_side(struct row *row, const json_t *pair)
{
    const json_t *member = member_of(pair);
    struct side side = {.process = json_array_get(pair, 0), .member = member};
    EACH_ITEM (channel, get(member, channels))
        if (get_is(channel, channel, row->channel))
            side.channel = channel;
    if (row_is_start_up(row)) {
        side.issued = side.started = 1;
        side.finished = !is_starting(side.process, member);
        side.waited = !side.finished && is_long_wait(side.process, member, get_real(get(member, busy_in), t));
    } else if (!pair || get_flag(member, incomplete) ||
               (!side.channel && get(member, channels_left_out) && strchr(row->channel, '>'))) {
        return;
    } else {
        side.issued = get_number(side.channel, issued);
        side.started = get_number(side.channel, started);
        side.finished = get_number(side.channel, finished);
        side.waited = side.started > side.finished && side.finished >= 0 && side.started < INT64_MAX &&
                      is_long_wait(side.process, member, get_real(side.channel, since));
    }
    side.waits = side.waited && !get_flag(member, left_behind);
    row->left_behind |= get_flag(member, left_behind);
    row->sides[row->count++] = side;
}

static const json_t *pair_of_rank(const json_t *pairs, int64_t rank)
{
    size_t low = 0, high = json_array_size(pairs);
    while (low < high) {
        size_t middle = (low + high) / 2;
        int order = COMPARE(get_number(member_of(json_array_get(pairs, middle)), rank), rank);
        if (!order)
            return json_array_get(pairs, middle);
        *(order < 0 ? &low : &high) = middle + (order < 0);
    }
    return NULL;
}

static void add_row(struct table *table, const json_t *pairs, const char *channel, bool by_member)
{
    const char *arrow = strchr(channel, '>');
    struct row row = {.channel = channel,
                      .sides = checked(calloc(arrow ? 2 : json_array_size(pairs), sizeof *row.sides)),
                      .expected = arrow ? 2 : get_number(member_of(json_array_get(pairs, 0)), members),
                      .by_member = by_member};
    if (!arrow) {
        EACH_ITEM (pair, pairs)
            add_side(&row, pair);
    } else if (strtoll(channel, NULL, 10) != strtoll(arrow + 1, NULL, 10)) {
        add_side(&row, pair_of_rank(pairs, strtoll(channel, NULL, 10)));
        add_side(&row, pair_of_rank(pairs, strtoll(arrow + 1, NULL, 10)));
    }
    if (!row.count) {
        free(row.sides);
        return;
    }
    if (table->count == table->room)
        table->rows = checked(reallocarray(table->rows, table->room = 2 * table->room + 16, sizeof row));
    table->rows[table->count++] = row;
}

static void add_rows(struct table *table, const json_t *pairs)
{
    json_t *names = json_object();
    bool by_member = lacks_ranks(pairs);
    add_row(table, pairs, STARTING, by_member);
    EACH_ITEM (pair, pairs)
        EACH_ITEM (channel, get(member_of(pair), channels)) {
            if (json_object_get(names, get_text(channel, channel)))
                continue;
            json_put(names, get_text(channel, channel), json_true());
            add_row(table, pairs, get_text(channel, channel), by_member);
        }
    json_decref(names);
}

/* An abort releases the program's threads, so one that is giving up may still issue a few operations,
 * or even make a small communicator. Using a new one as wide as any is a restart, whatever follows.
 * Returns whether the process seems to have carried on after an abort, but then failed. */
static bool mark_left_behind(const json_t *process, bool with_given_up)
{
    double carried_on = 0, restarted = 0;
    int64_t widest = 0;
    EACH_ITEM (member, get(process, communicators)) {
        double made = get_real(get(member, created), t);
        if (get(member, channels) && get_number(member, members) >= widest) {
            widest = get_number(member, members);
            restarted = made;
        }
        carried_on = fmax(carried_on, made);
        EACH_ITEM (channel, get(member, channels))
            carried_on = fmax(carried_on, get_real(stated_operation(channel), t) - GIVING_UP);
    }
    double surely = story_ended_badly(process)
                        ? fmax(restarted, fmin(carried_on, get_real(process, seconds) - GIVING_UP))
                        : carried_on;
    bool given_up = false;
    EACH_ITEM (member, get(process, communicators)) {
        double aborted = get(member, aborted) ? get_real(member, aborted) : INFINITY;
        put(member, left_behind, json_boolean(aborted < (with_given_up ? surely : carried_on)));
        given_up |= surely <= aborted && aborted < carried_on;
    }
    return given_up;
}

struct table table_of(const json_t *run, bool with_given_up)
{
    struct table table = {0};
    json_t *communicators = json_object(), *pairs;
    const char *id;
    EACH_ITEM (process, run)
        table.given_up |= mark_left_behind(process, with_given_up);
    EACH_ITEM (process, run)
        EACH_ITEM (member, get(process, communicators)) {
            json_t *pair = json_pack("[OO]", process, member);
            file_under(communicators, get_text(member, communicator), pair);
            json_decref(pair);
        }
    json_object_foreach (communicators, id, pairs) {
        sort_array(pairs, by_member_rank);
        if (is_one_communicator(pairs))
            add_rows(&table, pairs);
    }
    json_decref(communicators);
    return table;
}

void table_free(struct table *table)
{
    for (size_t i = 0; i < table->count; i++)
        free(table->rows[i].sides);
    free(table->rows);
}

const json_t *side_hash(const struct side *side, int64_t sequence)
{
    return json_object_get(get(side->channel, hashes), words("%lld", (long long)sequence));
}

json_t *stated_operation(const json_t *channel)
{
    return get(channel, waiting) ? get(channel, waiting) : get(channel, latest);
}

double side_came(const struct side *side)
{
    return get_real(side->process, time) +
           fmax(get_real(side->channel, since), get_real(stated_operation(side->channel), t));
}

double side_last_seen(const struct side *side)
{
    return get(side->member, aborted) ? get_real(side->process, time) + get_real(side->member, aborted)
                                      : get_real(side->process, last_seen);
}

json_t *disagreement_new(const struct row *row, const char *reason, int64_t sequence)
{
    const json_t *member = row->sides->member;
    json_t *disagreement = json_pack("{ss s[]}", "reason", reason, "sides");
    put_text(disagreement, communicator, get_text(member, communicator));
    put_number(disagreement, members, get_number(member, members));
    put_text(disagreement, channel, row->channel);
    put_number(disagreement, sequence, sequence);
    return disagreement;
}

const char *row_place(const struct row *row, int64_t sequence)
{
    const char *title = communicator_title(row->sides->member), *arrow = strchr(row->channel, '>');
    if (row_is_start_up(row))
        return words("the start-up of %s", title);
    if (arrow)
        return words("the %s transfer from peer %.*s to peer %s on %s", ordinal(sequence),
                     (int)(arrow - row->channel), row->channel, arrow + 1, title);
    return words("the %s %s on %s", ordinal(sequence),
                 strcmp(row->channel, "splits") ? "collective" : "split", title);
}

const char *called_text(const json_t *operation)
{
    return words("%s at %s%s", operation_title(operation), site_text(operation),
                 get_flag(operation, in_graph) ? ", in a graph" : "");
}

void disagreement_add(json_t *disagreement, const struct row *row, const struct side *side, const char *one,
                      const char *many, json_t *operation)
{
    json_t *found = NULL;
    EACH_ITEM (each, get(disagreement, sides))
        if (get_is(each, summary, one))
            found = each;
    if (!found) {
        found = json_pack("{s[] so so}", "ranks", "summary", json_text(one), "detail", json_text(many));
        put(found, nccl_operation, json_incref(operation));
        put_flag(found, by_member, row->by_member);
        json_array_append_new(get(disagreement, sides), found);
    }
    json_array_append_new(get(found, ranks),
                          json_integer(get_number(row->by_member ? side->member : side->process, rank)));
}

json_t *disagreement_finish(json_t *disagreement, const char *summary)
{
    put_text(disagreement, summary, summary);
    EACH_ITEM (side, get(disagreement, sides)) {
        sort_ranks(get(side, ranks));
        put_text(
            side, summary,
            words("%s%s %s", get_flag(side, by_member) ? "the communicator's " : "",
                  ranks_text(get(side, ranks)),
                  json_array_size(get(side, ranks)) > 1 ? get_text(side, detail) : get_text(side, summary)));
        drop(side, detail);
    }
    return disagreement;
}
