/* NCCL launches at the end of a call or of the outermost group, with one or more kernels for each
 * communicator. A non-blocking communicator launches later, from a thread of NCCL's own. */
#include "model/nccl/collectives.h"

#include "model/model.h"

enum { ENDED_LIMIT = 32, UNSETTLED_LIMIT = 1 << 16 };

static void append(struct operations *list, struct operation *operation)
{
    if (list->count == list->room)
        list->items = checked(reallocarray(list->items, list->room = 2 * list->room + 8, sizeof(void *)));
    list->items[list->count++] = operation_hold(operation);
}

static void drop_settled(struct operations *list)
{
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i]->settled)
            operation_release(list->items[i]);
        else
            list->items[kept++] = list->items[i];
    list->count = kept;
}

static void free_operations(struct operations *list)
{
    while (list->count)
        operation_release(list->items[--list->count]);
    free(list->items);
}

static struct communicator *find(const struct collectives *collectives, uint32_t number)
{
    struct communicator *communicator;
    HASH_FIND_BYHASHVALUE(hh, collectives->communicators, &number, sizeof number, number, communicator);
    return communicator;
}

const struct communicator *collectives_find(const struct collectives *collectives, uint32_t number)
{
    return find(collectives, number);
}

static void describe(struct collectives *collectives, const struct nccl_event *event,
                     const struct origin *origin)
{
    struct communicator *communicator = find(collectives, event->communicator);
    if (!communicator) {
        communicator = NEW(struct communicator);
        *communicator = (struct communicator){
            .number = event->communicator, .id = event->id, .created = *origin, .busy_in = *origin};
        HASH_ADD_BYHASHVALUE(hh, collectives->communicators, number, sizeof event->communicator,
                             event->communicator, communicator);
        collectives->any_busy = true;
    }
    communicator->rank = event->rank;
    communicator->size = event->size;
}

static void end(struct collectives *collectives, struct communicator *communicator)
{
    struct communicator *oldest = NULL;
    size_t ended = 0;
    EACH_TO_CHANGE (each, collectives->communicators)
        if (each->ended && !ended++)
            oldest = each;
    communicator->ended = true;
    if (ended >= ENDED_LIMIT) {
        HASH_DEL(collectives->communicators, oldest);
        communicator_free(oldest);
    }
}

static struct operation *issue(struct model *model, struct communicator *communicator,
                               const struct operation *pattern, uint64_t time)
{
    struct collectives *collectives = &model->collectives;
    struct operation *operation = NEW(struct operation);
    *operation = *pattern;
    operation->holders = 0;
    operation->origin.time = collectives->latest = time;
    operation->order = ++collectives->count;
    operation_release(collectives->history[operation->order % HISTORY_SIZE]);
    collectives->history[operation->order % HISTORY_SIZE] = operation_hold(operation);
    channel_issue(communicator, &model->streams, operation);
    return operation;
}

static struct captured_operations *captured_in(const struct collectives *collectives,
                                               const struct graph *graph)
{
    struct captured_operations *captured;
    uint32_t number = graph ? graph->number : 0;
    HASH_FIND(hh, collectives->graphs, &number, sizeof number, captured);
    return captured;
}

static void keep(struct collectives *collectives, const struct graph *graph, struct operation *operation)
{
    struct captured_operations *captured = captured_in(collectives, graph);
    if (!captured) {
        captured = NEW(struct captured_operations);
        captured->graph = graph->number;
        HASH_ADD(hh, collectives->graphs, graph, sizeof captured->graph, captured);
    }
    append(&captured->operations, operation);
}

static void capture(struct model *model, struct communicator *communicator, const struct operation *pattern)
{
    const struct graph *graph = graphs_find(&model->graphs, pattern->event.graph);
    communicator->captured = true;
    communicator->miscounted |= !graph;
    if (!graph)
        return;
    struct operation *operation = NEW(struct operation);
    *operation = *pattern;
    operation->in_graph = operation->launched = operation->settled = true;
    keep(&model->collectives, graph, operation);
}

/* With no parent, the child replaces some other, and what a replay runs is no longer known. */
static void embed(struct model *model, uint64_t parent, uint64_t child)
{
    const struct graph *into = graphs_find(&model->graphs, parent);
    const struct captured_operations *captured =
        captured_in(&model->collectives, graphs_find(&model->graphs, child));
    for (size_t i = 0, count = captured ? captured->operations.count : 0; i < count; i++) {
        struct operation *operation = captured->operations.items[i];
        struct communicator *communicator = find(&model->collectives, operation->event.communicator);
        if (into)
            keep(&model->collectives, into, operation);
        else if (communicator)
            communicator->miscounted = true;
    }
}

static void add_operation(struct model *model, struct communicator *communicator,
                          const struct nccl_event *event, const struct origin *origin)
{
    struct operation pattern = {.event = *event, .origin = *origin, .own_rank = communicator->rank};
    pattern.event.id = communicator->id;
    pattern.event.size = communicator->size;
    if (event->graph) {
        capture(model, communicator, &pattern);
        return;
    }
    struct operation *operation = issue(model, communicator, &pattern, origin->time);
    operation->settled = model->collectives.unsettled.count == UNSETTLED_LIMIT;
    if (!operation->settled)
        append(&model->collectives.unsettled, operation);
}

static void end_busy_calls(struct collectives *collectives, uint32_t thread)
{
    if (!collectives->any_busy)
        return;
    collectives->any_busy = false;
    EACH_TO_CHANGE (communicator, collectives->communicators) {
        if (communicator->busy_in.thread == thread)
            communicator->busy_in = (struct origin){0};
        collectives->any_busy |= communicator->busy_in.thread != 0;
    }
}

static void enter(struct model *model, const struct nccl_event *event, const struct origin *origin)
{
    struct collectives *collectives = &model->collectives;
    struct communicator *communicator = find(collectives, event->communicator);
    enum nccl_role role = nccl_role_of(origin->call);
    if (role == ROLE_GROUP_END) {
        for (size_t i = 0; i < collectives->unsettled.count; i++)
            if (collectives->unsettled.items[i]->origin.thread == origin->thread)
                collectives->unsettled.items[i]->event.grouped = false;
    } else if (!event->grouped || role > ROLE_SPLIT) {
        end_busy_calls(collectives, origin->thread);
    }
    if (!communicator)
        return;
    if (role == ROLE_ABORT || role == ROLE_REVOKE)
        EACH_TO_CHANGE (each, collectives->communicators)
            communicator_note_abort(each, each == communicator, &model->streams, origin->time);
    if (role < ROLE_SPLIT) {
        communicator->busy_in = *origin;
        collectives->any_busy = true;
    } else if (!communicator->aborted) {
        add_operation(model, communicator, event, origin);
    }
}

/* A refusal within a group is of that one operation, and at its end, of them all. */
static void withdraw(struct collectives *collectives, uint32_t thread, bool whole_group)
{
    for (size_t i = collectives->unsettled.count; i--;) {
        struct operation *operation = collectives->unsettled.items[i];
        struct communicator *communicator = find(collectives, operation->event.communicator);
        if (operation->origin.thread != thread || operation->launched || !communicator ||
            communicator->aborted)
            continue;
        channel_withdraw(communicator, operation);
        operation->settled = true;
        if (!whole_group)
            return;
    }
}

/* What got no kernel was done by copies, or unseen during a pause: it is over with the stream's work so far.
 */
static void settle(struct model *model, uint32_t thread, bool launches_later)
{
    const struct operations *unsettled = &model->collectives.unsettled;
    for (size_t i = 0; i < unsettled->count; i++) {
        struct operation *operation = unsettled->items[i];
        const struct stream *stream = streams_find(&model->streams, operation->event.stream);
        if (operation->origin.thread != thread ||
            (launches_later && !operation->launched && operation->event.stream && operation->event.size > 1))
            continue;
        if (!operation->launched)
            operation->first = operation->last = stream ? stream->submitted : 0;
        operation->settled = true;
    }
}

static void leave(struct model *model, const struct nccl_event *event, const struct origin *origin)
{
    struct collectives *collectives = &model->collectives;
    struct communicator *communicator = find(collectives, event->communicator);
    enum nccl_role role = nccl_role_of(origin->call);
    bool refused = event->result == NCCL_INVALID_ARGUMENT || event->result == NCCL_INVALID_USAGE;
    if (communicator && !nccl_accepted(event->result)) {
        communicator->failure = event->result;
        communicator->failed_in = *origin;
    }
    if (role == ROLE_GROUP_DISCARD || (refused && (role == ROLE_GROUP_END || role >= ROLE_SPLIT)))
        withdraw(collectives, origin->thread, role < ROLE_SPLIT);
    if (!event->grouped)
        settle(model, origin->thread, event->result == NCCL_IN_PROGRESS && !model->pauses);
    if (!event->grouped && event->result != NCCL_IN_PROGRESS)
        end_busy_calls(collectives, origin->thread);
    if (!event->grouped || refused)
        drop_settled(&collectives->unsettled);
    if (communicator && (role == ROLE_DESTROY || role == ROLE_ABORT))
        end(collectives, communicator);
}

static void free_captured(struct captured_operations *captured)
{
    free_operations(&captured->operations);
    free(captured);
}

static void drop_destroyed_graphs(struct collectives *collectives, const struct graphs *graphs)
{
    struct captured_operations *captured, *next;
    HASH_ITER (hh, collectives->graphs, captured, next) {
        if (graphs_live(graphs, captured->graph))
            continue;
        /* NOLINTNEXTLINE(clang-analyzer-*): it cannot follow uthash's links */
        HASH_DEL(collectives->graphs, captured);
        free_captured(captured);
    }
}

/* A graph that we know nothing about may have been made from any capture; during a pause, any live one may be
 * replayed. */
static void doubt_replays(struct model *model, bool unknown_graph)
{
    const struct graph *graph;
    EACH_TO_CHANGE (communicator, model->collectives.communicators)
        communicator->miscounted |= communicator->captured &&
                                    (unknown_graph || collectives_held(model, communicator->number, &graph));
}

void collectives_apply(struct model *model, const struct event *event, const struct origin *origin)
{
    switch (event->header.type) {
    case EVENT_NCCL_COMMUNICATOR:
        describe(&model->collectives, &event->nccl, origin);
        break;
    case EVENT_NCCL_ENTER:
        enter(model, &event->nccl, origin);
        break;
    case EVENT_NCCL_LEAVE:
        leave(model, &event->nccl, origin);
        break;
    case EVENT_PAUSED:
        doubt_replays(model, false);
        break;
    case EVENT_EMBEDDED:
        embed(model, event->handle.object, event->handle.source);
        break;
    case EVENT_UPDATED:
        if (event->graph.child)
            embed(model, 0, event->graph.source);
        break;
    case EVENT_CAPTURE:
        drop_destroyed_graphs(&model->collectives, &model->graphs);
        break;
    default:
        break;
    }
}

static void carry(struct work *work, struct operation *operation)
{
    operation->event.stream = work->event.stream;
    operation->last = work->event.position;
    operation->first = operation->first ? operation->first : operation->last;
    operation->launched = true;
    if (!work->operation_count++)
        work->operation = operation_hold(operation);
}

static void replay(struct model *model, struct work *work)
{
    const struct captured_operations *captured = captured_in(&model->collectives, work->graph);
    if (!work->graph)
        doubt_replays(model, true);
    for (size_t i = 0; captured && i < captured->operations.count; i++) {
        const struct operation *pattern = captured->operations.items[i];
        struct communicator *communicator = find(&model->collectives, pattern->event.communicator);
        if (communicator && !communicator->aborted)
            carry(work, issue(model, communicator, pattern, work->origin.time));
    }
}

/* An operation that lacks a kernel comes before one that may need a second, and one on the kernel's stream
 * before one that only shares its thread. */
static const struct operation *likeliest_for(const struct operations *unsettled, const struct work *work)
{
    const struct operation *best = NULL;
    int best_score = 0;
    for (size_t i = 0; i < unsettled->count; i++) {
        const struct operation *operation = unsettled->items[i];
        int score = 2 * (operation->event.stream == work->event.stream) +
                    (operation->origin.thread == work->origin.thread);
        if (score && !operation->launched)
            score += 2;
        if (score > best_score && !operation->event.grouped && operation->event.count) {
            best = operation;
            best_score = score;
        }
    }
    return best;
}

void collectives_launched(struct model *model, struct work *work)
{
    struct operations *unsettled = &model->collectives.unsettled;
    if (work->event.kind == WORK_GRAPH)
        replay(model, work);
    const struct operation *likeliest = work->collective ? likeliest_for(unsettled, work) : NULL;
    if (!likeliest)
        return;
    for (size_t i = 0; i < unsettled->count; i++) {
        struct operation *operation = unsettled->items[i];
        if (operation->event.communicator != likeliest->event.communicator || operation->event.grouped ||
            !operation->event.count)
            continue;
        carry(work, operation);
        operation->settled = operation->origin.thread != work->origin.thread;
    }
    struct communicator *communicator = find(&model->collectives, likeliest->event.communicator);
    if (communicator)
        communicator->failure = 0; /* the program has got over it */
    /* A thread of NCCL's own has no line of the program's. */
    const struct origin *call = &likeliest->origin;
    if (call->thread != work->origin.thread)
        work->origin = (struct origin){call->stack, work->origin.time, call->thread, call->call};
    drop_settled(unsettled);
}

const struct operation *collectives_held(const struct model *model, uint32_t communicator,
                                         const struct graph **graph)
{
    EACH (captured, model->collectives.graphs) {
        *graph = graphs_live(&model->graphs, captured->graph);
        for (size_t i = 0; *graph && i < captured->operations.count; i++)
            if (captured->operations.items[i]->event.communicator == communicator)
                return captured->operations.items[i];
    }
    return NULL;
}

void collectives_free(struct collectives *collectives)
{
    RELEASE_TABLE(collectives->communicators, communicator_free);
    RELEASE_TABLE(collectives->graphs, free_captured);
    free_operations(&collectives->unsettled);
    for (size_t i = 0; i < HISTORY_SIZE; i++)
        operation_release(collectives->history[i]);
}
