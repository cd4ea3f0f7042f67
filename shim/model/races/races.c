/* Says what each event means for the order between streams. */
#include "model/races/races.h"

#include "base/hash.h"
#include "model/races/given.h"

void races_note_unseen(struct races *races, uint64_t time)
{
    order_assume_all(&races->order);
    races->unread = races->unread_on_host = time > races->unread ? time : races->unread;
}

static struct party *new_party(struct moment moment, const struct origin *origin, struct work_event event)
{
    struct party *party = checked(malloc(sizeof *party));
    *party = (struct party){event, *origin, moment, .holders = 1};
    return party;
}

static uint64_t regions_of(const struct given *given)
{
    uint64_t sum = 0;
    bool several = false;
    for (size_t i = 0; i < given->count; i++) {
        sum += given->items[i].stray ? 0 : hash_step(1, given->items[i].region->address);
        several |= !given->items[i].stray && given->items[i].region != given->items[0].region;
    }
    return several ? sum : 0;
}

/* The host can fill managed and pinned memory, and a mapping may be a view of other memory. */
static bool starts_unwritten(const struct races *races, const struct region *region)
{
    return (region->kind == MEMORY_TENSOR || region->kind == MEMORY_DEVICE || region->kind == MEMORY_POOL) &&
           region->origin.time > races->unread;
}

static void add_uses(struct races *races, struct work *work, struct moment now, struct given *given)
{
    struct party *party = work->party = new_party(now, &work->origin, work->event);
    party->is_work = true;
    party->kernel = kernel_hold(work->kernel);
    party->operation = work->operation ? operation_hold(work->operation) : NULL;
    party->launch = work->launch;
    party->regions = regions_of(given);
    bool flagged = false;
    for (struct given_use *each = given->items; each < given->items + given->count; each++) {
        each->use.party = party;
        flagged |= !each->stray && uses_may_be_flag(each->region, &races->order, &each->use);
    }
    if (flagged)
        order_gate(&races->order, now);
    for (struct given_use *each = given->items; each < given->items + given->count; each++) {
        each->use.first = starts_unwritten(races, each->region);
        if (!each->stray)
            uses_add(each->region, &races->order, each->use, &races->found);
    }
    for (size_t i = 0; i < given->count; i++)
        if (given->items[i].stray)
            uses_touch(given->items[i].region);
}

static bool waits_unseen(const struct work *work)
{
    enum work_kind kind = work->event.kind;
    return kind == WORK_HOST_FUNCTION || kind == WORK_WAIT_VALUE || kind == WORK_WAIT_SEMAPHORE;
}

static bool signals_unseen(const struct work *work)
{
    enum work_kind kind = work->event.kind;
    return kind == WORK_WRITE_VALUE || kind == WORK_SIGNAL_SEMAPHORE || kind == WORK_OPERATION ||
           work->event.flags & WORK_HIDES_ORDER;
}

/* Any copy to pageable memory waits, and a blocking one does unless it stays within devices. */
static bool host_waited(const struct work *work, const struct given *given)
{
    return work->event.flags & WORK_FINISHED || given->on_host ||
           (work->event.flags & WORK_BLOCKING && !given->internal);
}

static void take_work(struct model *model, struct work *work)
{
    static struct given given;
    struct races *races = &model->races;
    struct order *order = &races->order;
    const struct work_event *event = &work->event;
    struct stream_name stream = {event->stream, event->device, event->stream_kind};
    given_to(model, work, &given);
    if (given.polled)
        order_learn_stream(order, order_step(order, stream));
    struct moment now = order_step(order, stream);
    if (event->kind == WORK_WAIT_EVENT)
        order_wait(order, now, event->object);
    if (work->collective || work->operation)
        order_collective(order, now);
    if (waits_unseen(work) || given.signals)
        order_gate(order, now);
    /* A blocking copy between GPUs is ordered with the work of both. */
    bool joins_gpus = given.crosses && event->flags & WORK_BLOCKING;
    if (event->flags & WORK_HIDES_ORDER || joins_gpus)
        order_assume_all(order);
    if (given.count)
        add_uses(races, work, now, &given);
    if (given.partial || given.indirect)
        races->unread = model->now;
    if (given.partial && event->kind != WORK_KERNEL && (!work->graph || work->graph->others))
        races->unread_on_host = model->now;
    if (signals_unseen(work) || joins_gpus)
        order_assume_all(order);
    if (host_waited(work, &given))
        order_learn_stream(order, now);
}

static struct moment step_on(struct races *races, const struct order_event *event)
{
    return order_step(&races->order,
                      (struct stream_name){event->stream, event->device, event->stream_kind % STREAM_KINDS});
}

static void take_wait(struct races *races, const struct order_event *event)
{
    if (event->object)
        order_learn_event(&races->order, event->object, event->began);
    else if (event->stream)
        order_learn_stream(&races->order, step_on(races, event));
    else
        order_learn_device(&races->order, event->context ? event->device : NO_DEVICE);
}

static void take_memory(struct races *races, const struct event *event, const struct change *change)
{
    const struct memory_event *memory = &event->memory;
    struct region *block = (struct region *)change->block;
    bool frees = event->header.type == EVENT_FREE;
    if (memory->stream && block) {
        struct moment now = order_step(
            &races->order, (struct stream_name){memory->stream, memory->stream_device, memory->stream_kind});
        struct party *party = new_party(now, &change->origin,
                                        (struct work_event){.stream = memory->stream,
                                                            .device = memory->stream_device,
                                                            .stream_kind = memory->stream_kind});
        if (frees)
            uses_freed(block, &races->order, party, &races->found);
        else
            uses_allocated(block, party);
        party_release(party);
    } else if (frees && memory->kind != MEMORY_POOL && memory->kind != MEMORY_VIRTUAL) {
        order_learn_device(&races->order, NO_DEVICE);
    }
    if (frees && block)
        uses_drop(block);
}

static void take_changed_source(struct model *model, const struct source_event *event,
                                const struct origin *origin)
{
    struct races *races = &model->races;
    const struct region *block = layer_live(&model->ledger.blocks, event->address, 1);
    const struct use *copy =
        block ? uses_lone_reader(block, &races->order, event->stream, event->position) : NULL;
    if (!copy || block->origin.time <= races->unread_on_host)
        return;
    struct party *host = new_party((struct moment){0}, origin, (struct work_event){.device = NO_DEVICE});
    races_add(&races->found, (struct race){RACE_HOST_WROTE, true, *copy, {.party = host}, .region = block});
    party_release(host);
}

void races_apply(struct model *model, const struct event *event, const struct change *change)
{
    struct races *races = &model->races;
    races_clear(&races->found);
    if (model->pauses > 0 || model->tensors.flow == TENSORS_BEHIND ||
        (event->header.type == EVENT_TENSOR && model->tensors.flow == TENSORS_CURRENT &&
         !tensors_known(model, event->tensor.device)))
        races_note_unseen(races, event->header.time);
    switch (event->header.type) {
    case EVENT_WORK:
        if (change->work)
            take_work(model, (struct work *)change->work);
        break;
    case EVENT_RECORDED:
        if (event->order.stream)
            order_record(&races->order, step_on(races, &event->order), event->order.object,
                         event->header.time);
        else
            order_assume_all(&races->order);
        break;
    case EVENT_SYNCED:
    case EVENT_QUERIED:
        take_wait(races, &event->order);
        break;
    case EVENT_ALLOCATION:
    case EVENT_FREE:
        take_memory(races, event, change);
        break;
    case EVENT_SOURCE_CHANGED:
        take_changed_source(model, &event->source, &change->origin);
        break;
    case EVENT_SHARED:
        races->unread = event->header.time;
        if (event->handle.object)
            order_share_event(&races->order, event->handle.object);
        break;
    case EVENT_FORGOTTEN:
        order_forget_event(&races->order, event->handle.object);
        break;
    case EVENT_STREAM_END:
        order_end_stream(&races->order, event->order.stream);
        break;
    case EVENT_CONTEXT_END:
        order_restart(&races->order);
        break;
    case EVENT_PAUSED:
    case EVENT_UNSEEN:
    case EVENT_TENSOR_FLOW:
        races_note_unseen(races, event->header.time);
        break;
    default:
        break;
    }
}

static void inherit_between(struct model *model, struct region *tensor, uint64_t from, uint64_t to)
{
    for (struct region *ended; from < to && (ended = layer_freed(&model->ledger.tensors, from, to - from));) {
        uses_inherit(tensor, ended, &model->races.order);
        inherit_between(model, tensor, from, ended->address);
        from = ended->address + ended->size;
    }
}

void races_note_tensor(struct model *model, struct region *tensor)
{
    inherit_between(model, tensor, tensor->address, tensor->address + tensor->size);
}

void races_free(struct races *races)
{
    races_clear(&races->found);
    order_free(&races->order);
}
