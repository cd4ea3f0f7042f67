/* Keeps a few uses for each region, and holds the rules for a pair that nothing orders. */
#include "model/races/uses.h"

#include "model/nccl/channels.h"

enum { USE_LIMIT = 16, TENSOR_ROUNDING = 512, EDGE_RATIO = 8 };

struct inherited {
    struct use use;
    struct former former;
};

struct uses {
    struct party *allocation;    /* of a stream-ordered block */
    struct inherited *inherited; /* until the tensor's first use */
    uint8_t inherited_count, count, room;
    bool touched, written; /* by any work; by work that may write */
    struct use list[];     /* oldest first */
};

struct party *party_hold(struct party *party)
{
    party->holders++;
    return party;
}

void party_release(struct party *party)
{
    if (!party || --party->holders)
        return;
    kernel_release(party->kernel);
    operation_release(party->operation);
    party_release(party->rival);
    free(party);
}

void races_add(struct race_list *found, struct race race)
{
    if (found->count == RACE_LIMIT)
        return;
    party_hold(race.earlier.party);
    party_hold(race.later.party);
    found->items[found->count++] = race;
}

void races_clear(struct race_list *found)
{
    while (found->count) {
        party_release(found->items[--found->count].earlier.party);
        party_release(found->items[found->count].later.party);
    }
}

static struct uses *with_room(struct region *region, size_t room)
{
    struct uses *uses = region->uses;
    if (uses && uses->room >= room)
        return uses;
    uses = checked(realloc(uses, sizeof *uses + room * sizeof *uses->list));
    if (!region->uses)
        *uses = (struct uses){0};
    uses->room = room;
    return region->uses = uses;
}

static void drop_inherited(struct uses *uses)
{
    while (uses->inherited_count)
        party_release(uses->inherited[--uses->inherited_count].use.party);
    free(uses->inherited);
    uses->inherited = NULL;
}

void uses_drop(struct region *region)
{
    struct uses *uses = region->uses;
    if (!uses)
        return;
    for (size_t i = 0; i < uses->count; i++)
        party_release(uses->list[i].party); /* NOLINT(clang-analyzer-unix.Malloc): they are counted */
    party_release(uses->allocation);
    drop_inherited(uses);
    free(uses);
    region->uses = NULL;
}

void uses_touch(struct region *region)
{
    with_room(region, 0)->touched = true;
}

/* A word in a struct may have been shown up since. */
static bool is_meant(const struct use *use)
{
    return !use->in_struct || !(use->party->kernel->stray_words[use->word / 64] >> use->word % 64 & 1);
}

static bool is_unordered(const struct order *order, const struct use *earlier, const struct party *now)
{
    return !order_follows(order, now->moment, earlier->party->moment) && is_meant(earlier);
}

static bool overlap(const struct use *a, const struct use *b)
{
    return a->address - b->address < (b->length ? b->length : 1) ||
           b->address - a->address < (a->length ? a->length : 1);
}

/* A kernel that is given a region's start may be told by another parameter which part is its own. So it
 * surely meets a range only if that is all of the region, or if it is given that very part. */
static bool kernel_meets(const struct region *region, const struct use *range, const struct use *kernel)
{
    bool tensor = region->kind == MEMORY_TENSOR;
    uint64_t rest = region->size > range->length ? region->size - range->length : 0;
    if (kernel->doubtful || region->kind == MEMORY_MAPPING)
        return false;
    if (range->address == region->address)
        return rest <= (kernel->steered ? 0 : region->size / 8) || (tensor && rest < TENSOR_ROUNDING);
    return kernel->address == range->address && (tensor || range->length >= region->size / 8);
}

static double threads_of(const struct use *use)
{
    const struct launch_shape *launch = &use->party->event.shape;
    double threads = 1;
    for (int i = 0; i < 3; i++)
        threads *= (double)launch->grid[i] * launch->block[i];
    return threads;
}

/* Launches that share one result out among streams: of one kernel, with the same operands, each with an
 * offset, or for an interior and its edge. */
static bool are_siblings(const struct region *region, const struct use *a, const struct use *b)
{
    double ratio = threads_of(a) / threads_of(b);
    if (region->kind != MEMORY_TENSOR && b->access != ONLY_READS &&
        ((a->steered && b->steered) || ratio > EDGE_RATIO || ratio * EDGE_RATIO < 1))
        return true;
    return (a->party->kernel->name == b->party->kernel->name && a->word == b->word) ||
           (b->access != ONLY_READS && a->party->regions && a->party->regions == b->party->regions);
}

/* For two uses that overlap, and that nothing orders. RACE_CAUSES if both may be reads. */
static struct race judge(const struct region *region, const struct use *earlier, const struct use *later)
{
    struct race race = {RACE_CAUSES, true, *earlier, *later, .region = region};
    if (earlier->first)
        race.cause = RACE_UNWRITTEN;
    else if (earlier->access == WRITES || later->access == WRITES)
        race.cause = RACE_OVERWRITTEN;
    if (!earlier->length && !later->length)
        race.sure = !earlier->doubtful && !later->doubtful && !are_siblings(region, earlier, later);
    else if (!later->length)
        race.sure = kernel_meets(region, earlier, later);
    else if (!earlier->length)
        race.sure =
            kernel_meets(region, later, earlier) ||
            (earlier->first && !earlier->doubtful && !earlier->steered && earlier->address == later->address);
    return race;
}

static void note_rival(const struct use *own, const struct use *other)
{
    struct party *party = own->party;
    if (party->rival || !party->kernel || other->access == ONLY_READS)
        return;
    party->rival = NEW(struct party);
    *party->rival = *other->party;
    party->rival->rival = NULL;
    party->rival->holders = 1;
    kernel_hold(party->rival->kernel);
    if (party->rival->operation)
        operation_hold(party->rival->operation);
    party->rival_at = own->index;
}

static void note_rivals(const struct use *a, const struct use *b)
{
    if (!overlap(a, b))
        return;
    note_rival(a, b);
    note_rival(b, a);
}

bool uses_may_be_flag(const struct region *region, const struct order *order, const struct use *use)
{
    const struct uses *uses = region->uses;
    bool plain_data = region->kind == MEMORY_TENSOR && region->size > FLAGS_SIZE_LIMIT;
    for (size_t i = 0; uses && use->to_integer && !plain_data && i < uses->count; i++) {
        const struct use *other = &uses->list[i];
        if (other->to_integer && !other->first &&
            (other->access != ONLY_READS || use->access != ONLY_READS) &&
            is_unordered(order, other, use->party)) {
            note_rivals(use, other);
            return true;
        }
    }
    return false;
}

static void check_lifetime(const struct region *region, const struct order *order, const struct use *use,
                           struct race_list *found)
{
    struct uses *uses = region->uses;
    struct use allocation = {.party = uses->allocation};
    if (uses->allocation && is_unordered(order, &allocation, use->party))
        races_add(found, (struct race){RACE_UNALLOCATED, !use->doubtful, allocation, *use, .region = region});
    for (size_t i = 0; i < uses->inherited_count; i++) {
        const struct inherited *old = &uses->inherited[i];
        if (is_unordered(order, &old->use, use->party))
            races_add(found, (struct race){RACE_REUSED, !use->doubtful && !old->use.doubtful, old->use, *use,
                                           region, old->former});
    }
    drop_inherited(uses);
}

/* Whatever races with the earlier use then races with the later one. */
static bool stands_for(const struct order *order, const struct use *later, const struct use *earlier)
{
    return !earlier->first && earlier->address == later->address && earlier->length == later->length &&
           earlier->access == later->access && !later->doubtful &&
           order_follows(order, later->party->moment, earlier->party->moment);
}

void uses_add(struct region *region, const struct order *order, struct use use, struct race_list *found)
{
    struct uses *uses = with_room(region, 1);
    size_t kept = 0;
    use.first &= !uses->touched && use.access != ONLY_READS;
    uses->touched = true;
    check_lifetime(region, order, &use, found);
    for (size_t i = 0; i < uses->count; i++) {
        const struct use *earlier = &uses->list[i];
        bool finished = order_finished(order, earlier->party->moment);
        if (overlap(earlier, &use) && is_unordered(order, earlier, use.party)) {
            struct race race = judge(region, earlier, &use);
            if (race.cause != RACE_CAUSES)
                races_add(found, race);
            note_rivals(&use, earlier);
        }
        if (finished || stands_for(order, &use, earlier) || (i == 1 && kept == 1 && uses->count == USE_LIMIT))
            party_release(earlier->party);
        else
            uses->list[kept++] = *earlier;
    }
    uses->written |= use.access != ONLY_READS;
    uses = with_room(region, kept + 1);
    party_hold(use.party);
    uses->list[kept] = use;
    uses->count = kept + 1;
}

void uses_allocated(struct region *block, struct party *party)
{
    with_room(block, 1)->allocation = party_hold(party);
}

void uses_freed(struct region *block, const struct order *order, struct party *party, struct race_list *found)
{
    const struct uses *uses = block->uses;
    for (size_t i = uses ? uses->count : 0; i--;)
        if (is_unordered(order, &uses->list[i], party))
            races_add(
                found,
                (struct race){
                    RACE_FREED, !uses->list[i].doubtful, uses->list[i], {.party = party}, .region = block});
    if (uses && !found->count)
        check_lifetime(block, order, &(struct use){.party = party}, found);
}

/* One for each stream, the latest. */
static void inherit(struct region *tensor, const struct order *order, const struct use *use,
                    const struct former *former)
{
    if (order_finished(order, use->party->moment) || !is_meant(use))
        return;
    struct uses *uses = with_room(tensor, 1);
    size_t at = 0;
    while (at < uses->inherited_count &&
           uses->inherited[at].use.party->moment.lane != use->party->moment.lane)
        at++;
    if (at == USE_LIMIT ||
        (at < uses->inherited_count && uses->inherited[at].use.party->moment.tick >= use->party->moment.tick))
        return;
    if (at < uses->inherited_count)
        party_release(uses->inherited[at].use.party);
    else
        uses->inherited =
            checked(realloc(uses->inherited, ++uses->inherited_count * sizeof *uses->inherited));
    party_hold(use->party);
    uses->inherited[at] = (struct inherited){*use, *former};
}

/* A use that began above the new tensor does not reach it. */
void uses_inherit(struct region *tensor, struct region *ended, const struct order *order)
{
    const struct uses *uses = ended->uses;
    const struct use whole = {.address = tensor->address, .length = tensor->size};
    struct former former = {ended->address, ended->size, ended->origin};
    for (size_t i = 0; uses && i < uses->count; i++) {
        struct use reach = uses->list[i];
        reach.length = reach.length ? reach.length : ended->address + ended->size - reach.address;
        if (overlap(&reach, &whole))
            inherit(tensor, order, &uses->list[i], &former);
    }
    for (size_t i = 0; uses && i < uses->inherited_count; i++) {
        const struct inherited *old = &uses->inherited[i];
        if (overlap(&(struct use){.address = old->former.address, .length = old->former.size}, &whole))
            inherit(tensor, order, &old->use, &old->former);
    }
    uses_drop(ended);
}

const struct use *uses_lone_reader(const struct region *region, const struct order *order, uint32_t stream,
                                   uint64_t position)
{
    const struct uses *uses = region->uses;
    for (size_t i = 0; uses && !uses->written && i < uses->count; i++) {
        const struct party *party = uses->list[i].party;
        if (party->event.stream == stream && party->event.position == position &&
            !order_finished(order, party->moment))
            return &uses->list[i];
    }
    return NULL;
}
