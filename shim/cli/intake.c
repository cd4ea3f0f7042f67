/* Copies events and slots out of shared memory, and checks them before anything relies on them. */
#include "cli/intake.h"

/* Longer than a running thread is ever kept off the CPU in the middle of an event. */
#define UNFINISHED_LIMIT (3 * SECOND)

enum { GARBLED_LIMIT = 20, SLOT_ATTEMPTS = 3 };

static const size_t body_sizes[EVENT_TYPES] = {
#define X(type, body) sizeof(struct body##_event),
    EACH_EVENT_TYPE(X)
#undef X
};

static bool read_header(struct record *record, uint64_t position, struct event_header *header)
{
    unsigned char *place = queue_at(record, position);
    if (atomic_load_explicit((_Atomic uint64_t *)place, memory_order_acquire) != queue_stamp(position))
        return false;
    memcpy(header, place, sizeof *header);
    return header->type < EVENT_TYPES && header->body_size == body_sizes[header->type] &&
           queue_span(header->body_size, header->tail_size) <= EVENT_SIZE_LIMIT;
}

bool intake_next(struct intake *intake, struct event *event)
{
    if (!read_header(intake->record, intake->position, &event->header))
        return false;
    const unsigned char *body = queue_at(intake->record, intake->position) + sizeof event->header;
    memcpy(&event->stack, body, event->header.body_size);
    memcpy(intake->tail, body + event->header.body_size, event->header.tail_size);
    intake->tail[event->header.tail_size] = '\0';
    event->tail = intake->tail;
    intake->position += queue_span(event->header.body_size, event->header.tail_size);
    intake->blocked_since = 0;
    return true;
}

void intake_release(struct intake *intake)
{
    intake->record->tail = intake->position;
}

bool intake_skip_broken(struct intake *intake, const struct model *model, bool program_ended)
{
    uint64_t head = intake->record->head, position = intake->position;
    struct event_header header;
    if (head <= position || head - position > QUEUE_SIZE || head % QUEUE_ALIGNMENT ||
        read_header(intake->record, position, &header))
        return false;
    if (!intake->blocked_since)
        intake->blocked_since = model->now;
    if (!program_ended && model_running_time(model, intake->blocked_since) < UNFINISHED_LIMIT)
        return false;
    while (position < head && !read_header(intake->record, position, &header))
        position += QUEUE_ALIGNMENT;
    intake->position = position;
    intake->blocked_since = 0;
    intake->damaged |= !program_ended;
    return true;
}

enum reading { EMPTY, VALID, TORN };

static enum reading read_slot(struct slot *slot, struct open_call *call)
{
    for (int attempt = 0; attempt < SLOT_ATTEMPTS; attempt++) {
        uint64_t words[SLOT_WORDS], check = slot->check;
        if (!check)
            return EMPTY;
        for (size_t i = 0; i < SLOT_WORDS; i++)
            words[i] = slot->words[i];
        memcpy(call, words, sizeof words);
        if (slot_check(words) == check && call->row < CALL_COUNT)
            return VALID;
    }
    return TORN;
}

void intake_sample(struct intake *intake, struct model *model)
{
    struct record *record = intake->record;
    uint32_t used = record->slots_used;
    uint64_t polled = record->polled, now = clock_now();
    size_t count = 0;
    bool changed = false;
    for (uint32_t i = 0; i < used && i < SLOT_COUNT; i++) {
        struct open_call call;
        enum reading reading = read_slot(&record->slots[i], &call);
        intake->garbled[i] = reading == TORN && !model->stop_count ? intake->garbled[i] + 1 : 0;
        intake->damaged |= intake->garbled[i] == GARBLED_LIMIT;
        if (reading != VALID)
            continue;
        changed |= memcmp(&model->calls[count], &call, sizeof call) != 0;
        model->calls[count++] = call;
    }
    model->changes += changed || count != model->call_count;
    model->call_count = count;
    if (record->magic != RECORD_MAGIC || used > SLOT_COUNT || polled > now) {
        intake->damaged = true;
        return;
    }
    model->changes += model->echoes != record->echoes;
    model->echoes = record->echoes;
    model->polled = polled;
}
