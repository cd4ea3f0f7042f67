/* Ranks with equal hashes called the same things, so one log's history stands for them all. */
#include "ranks/nccl/mismatches.h"

#include "log/log_history.h"
#include "log/phrases.h"

enum { PARTY_LIMIT = 8 };

/* Ranks that agree with each other. */
struct party {
    const struct side *speaker;
    struct history history;
};

/* The earliest place up to which two of the row's ranks have different hashes, or 0. */
static int64_t first_unequal_hash(const struct row *row)
{
    json_t *seen = json_object(), *hash;
    const char *key;
    int64_t first = 0;
    for (size_t i = 0; i < row->count; i++)
        json_object_foreach (get(row->sides[i].channel, hashes), key, hash) {
            int64_t sequence = strtoll(key, NULL, 10);
            if (!json_object_get(seen, key))
                json_object_set(seen, key, hash);
            else if (!json_equal(json_object_get(seen, key), hash) && sequence > 0 &&
                     (!first || sequence < first))
                first = sequence;
        }
    json_decref(seen);
    return first;
}

bool row_shows_mismatch(const struct row *row)
{
    return row->count > 1 && first_unequal_hash(row);
}

static bool is_same_party(const struct side *a, const struct side *b, int64_t unequal)
{
    if (side_hash(a, unequal) || side_hash(b, unequal))
        return json_equal(side_hash(a, unequal), side_hash(b, unequal));
    return a->issued == b->issued && json_equal(side_hash(a, a->issued), side_hash(b, b->issued));
}

static const struct party *party_of(const struct party *parties, size_t count, const struct side *side,
                                    int64_t unequal)
{
    for (size_t i = 0; i < count; i++)
        if (is_same_party(parties[i].speaker, side, unequal))
            return &parties[i];
    return NULL;
}

static struct party party_new(const struct row *row, const struct side *side)
{
    return (struct party){side, history_read(get_text(side->process, path), side->member, row->channel)};
}

/* Those that are known to differ come first, in case there is no room for all. */
static size_t gather_parties(const struct row *row, struct party *parties, int64_t unequal)
{
    size_t count = 0;
    for (int known = 1; known >= 0; known--)
        for (const struct side *side = row->sides; side < row->sides + row->count && count < PARTY_LIMIT;
             side++)
            if (side->issued && (side_hash(side, unequal) != NULL) == known &&
                !party_of(parties, count, side, unequal))
                parties[count++] = party_new(row, side);
    return count;
}

/* The history may not yet have the operation that the state has. */
static bool shape_at(const struct party *party, int64_t sequence, int64_t *shape)
{
    const struct history_entry *entry = history_find(&party->history, sequence);
    const json_t *stated = stated_operation(party->speaker->channel);
    bool is_stated = stated && get_number(stated, sequence) == sequence;
    *shape = entry && !is_stated ? history_shape(&party->history, entry) : get_number(stated, shape);
    return (entry || is_stated) && sequence <= party->speaker->issued;
}

static json_t *operation_at(const struct party *party, int64_t sequence)
{
    json_t *stated = stated_operation(party->speaker->channel);
    if (sequence > party->speaker->issued)
        return NULL;
    return get_number(stated, sequence) == sequence
               ? json_incref(stated)
               : history_operation(&party->history, history_find(&party->history, sequence));
}

json_t *side_operation(const struct row *row, const struct side *side, int64_t sequence)
{
    if (get_number(stated_operation(side->channel), sequence) == sequence)
        return json_incref(stated_operation(side->channel));
    struct party party = party_new(row, side);
    json_t *operation = operation_at(&party, sequence);
    history_free(&party.history);
    return operation;
}

static bool differ_at(const struct party *a, const struct party *b, int64_t sequence)
{
    int64_t one, other;
    return shape_at(a, sequence, &one) && shape_at(b, sequence, &other) && one != other;
}

/* Returns the earlier of that place and `best`, which is INT64_MAX for none. */
static int64_t first_difference(const struct party *a, const struct party *b, int64_t best)
{
    const struct history *left = &a->history, *right = &b->history;
    for (size_t i = 0, j = 0; i < left->count && j < right->count && left->entries[i].sequence < best;) {
        int64_t sequence = left->entries[i].sequence;
        int order = COMPARE(sequence, right->entries[j].sequence);
        if (!order && history_shape(left, &left->entries[i]) != history_shape(right, &right->entries[j]) &&
            differ_at(a, b, sequence))
            best = sequence;
        i += order <= 0;
        j += order >= 0;
    }
    const int64_t stated[] = {get_number(stated_operation(a->speaker->channel), sequence),
                              get_number(stated_operation(b->speaker->channel), sequence)};
    for (size_t i = 0; i < 2; i++)
        if (stated[i] > 0 && stated[i] < best && differ_at(a, b, stated[i]))
            best = stated[i];
    return best;
}

static bool is_broadcast(const json_t *operation)
{
    return get_is(operation, call, "ncclBcast") || get_is(operation, call, "ncclBroadcast");
}

static const char *what_differs(const json_t *a, const json_t *b)
{
    if (!get(a, peer) && !get_is(a, call, get_text(b, call)) && !(is_broadcast(a) && is_broadcast(b)))
        return "operation";
    if (!get_is(a, datatype, get_text(b, datatype)))
        return "type";
    if (get_number(a, count) != get_number(b, count))
        return "count";
    return get_number(a, root) != get_number(b, root) ? "root" : "reduction";
}

/* A party shares its calls but perhaps not its lines, so the line is said to be its speaker's. */
static void add_sides(json_t *disagreement, const struct row *row, const struct party *party,
                      json_t *operation, int64_t unequal)
{
    for (const struct side *side = row->sides; side < row->sides + row->count; side++) {
        if (!is_same_party(party->speaker, side, unequal))
            continue;
        json_t *own = stated_operation(side->channel);
        if (get_number(own, sequence) == get_number(operation, sequence)) {
            const char *text = words("called %s", called_text(own));
            disagreement_add(disagreement, row, side, text, text, own);
            continue;
        }
        const char *title = operation_title(operation), *site = site_text(operation);
        disagreement_add(disagreement, row, side, words("called %s at %s", title, site),
                         words("called %s, rank %lld at %s", title,
                               (long long)get_number(
                                   row->by_member ? party->speaker->member : party->speaker->process, rank),
                               site),
                         operation);
    }
}

static bool has_all_before(const struct party *party, int64_t sequence)
{
    const struct history *history = &party->history;
    return sequence == 1 || (history->count >= (uint64_t)sequence - 1 &&
                             history->entries[sequence - 2].sequence == sequence - 1);
}

static json_t *describe_mismatch(const struct row *row, const struct party *parties, size_t count,
                                 int64_t sequence, int64_t unequal)
{
    json_t *disagreement = disagreement_new(row, "", sequence), *first = NULL;
    for (const struct party *party = parties; party < parties + count; party++) {
        json_t *operation = operation_at(party, sequence);
        if (!operation)
            continue;
        add_sides(disagreement, row, party, operation, unequal);
        put_flag(disagreement, incomplete, !has_all_before(party, sequence));
        if (!first) {
            first = json_incref(operation);
            put(disagreement, time, json_real(get_real(party->speaker->process, time) + get_real(first, t)));
        } else if (get_is(disagreement, reason, "") &&
                   get_number(first, shape) != get_number(operation, shape)) {
            put_text(disagreement, reason, what_differs(first, operation));
        }
        json_decref(operation);
    }
    json_decref(first);
    return disagreement_finish(
        disagreement,
        words("Ranks disagree on the %s of %s%s.", get_text(disagreement, reason), row_place(row, sequence),
              get_flag(disagreement, incomplete) ? "; the logs lack some that came before" : ""));
}

static json_t *describe_lost_mismatch(const struct row *row, int64_t unequal)
{
    json_t *disagreement = disagreement_new(row, "earlier", unequal);
    put(disagreement, time, json_real(get_real(row->sides->process, last_seen)));
    return disagreement_finish(
        disagreement, words("Ranks disagree at or before %s. The logs do not have the place; with a higher "
                            "GPUSHIM_LOG_LIMIT, at level memory, they would.",
                            row_place(row, unequal)));
}

json_t *row_first_mismatch(const struct row *row)
{
    struct party parties[PARTY_LIMIT];
    int64_t unequal = first_unequal_hash(row), sequence = INT64_MAX;
    size_t count = gather_parties(row, parties, unequal);
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < i; j++)
            sequence = first_difference(&parties[j], &parties[i], sequence);
    json_t *disagreement = sequence < INT64_MAX && (!unequal || sequence <= unequal)
                               ? describe_mismatch(row, parties, count, sequence, unequal)
                           : unequal ? describe_lost_mismatch(row, unequal)
                                     : NULL;
    for (size_t i = 0; i < count; i++)
        history_free(&parties[i].history);
    return disagreement;
}
