/* Keeps a clock for each stream and each recorded event. A clock changes only at a wait, so they are shared.
 */
#include "model/races/order.h"

enum { ENDED_LANE_LIMIT = 64, CLOCK_TICK_LIMIT = 1 << 22 };

/* For each lane, the last of its ticks that is followed. */
struct clock {
    uint32_t holders, width;
    uint64_t ticks[];
};

struct place {
    struct moment at;
    struct clock *clock; /* held, or NULL */
};

struct lane {
    struct stream_name stream;
    struct place last;
    uint64_t gate;       /* the tick of its last wait for something unseen, until that is over */
    uint64_t collective; /* the tick of its last */
    struct lane *prev, *next;
    UT_hash_handle hh;
};

/* What a stream can wait for. */
struct signal {
    uint64_t event, time;
    bool shared;
    struct place point;
    UT_hash_handle hh;
};

static void drop_clock(struct order *order, struct place *point)
{
    struct clock *clock = point->clock;
    point->clock = NULL;
    if (clock && !--clock->holders) {
        order->clock_ticks -= clock->width;
        free(clock);
    }
}

static void set_signal(struct order *order, struct signal **signal, const struct lane *lane)
{
    if (!*signal)
        *signal = NEW(struct signal);
    drop_clock(order, &(*signal)->point);
    (*signal)->point = lane->last;
    if (lane->last.clock)
        lane->last.clock->holders++;
}

static void free_signal(struct order *order, struct signal **signal)
{
    if (*signal)
        drop_clock(order, &(*signal)->point);
    free(*signal);
    *signal = NULL;
}

static bool is_known(const struct order *order, struct moment moment)
{
    return moment.tick <= order->known[moment.lane];
}

static bool covers(const struct place *point, struct moment moment)
{
    return moment.lane == point->at.lane || (point->clock && moment.lane < point->clock->width &&
                                             moment.tick <= point->clock->ticks[moment.lane]);
}

bool order_finished(const struct order *order, struct moment moment)
{
    return order->gated || moment.tick <= order->floor || is_known(order, moment);
}

bool order_follows(const struct order *order, struct moment now, struct moment earlier)
{
    return order_finished(order, earlier) || covers(&order->lanes[now.lane]->last, earlier);
}

static void raise_ticks(uint64_t *ticks, const struct place *point)
{
    for (uint32_t i = 0; point->clock && i < point->clock->width; i++)
        ticks[i] = point->clock->ticks[i] > ticks[i] ? point->clock->ticks[i] : ticks[i];
    if (point->at.tick > ticks[point->at.lane])
        ticks[point->at.lane] = point->at.tick;
}

static void join(struct order *order, struct lane *lane, const struct place *point)
{
    if (is_known(order, point->at) || covers(&lane->last, point->at))
        return;
    struct clock *old = lane->last.clock;
    if (!old || old->holders > 1 || old->width < order->width) {
        struct clock *own = checked(calloc(1, sizeof *own + order->width * sizeof *own->ticks));
        *own = (struct clock){1, order->width};
        order->clock_ticks += own->width;
        raise_ticks(own->ticks, &lane->last);
        drop_clock(order, &lane->last);
        lane->last.clock = own;
    }
    raise_ticks(lane->last.clock->ticks, point);
}

void order_assume_all(struct order *order)
{
    order->floor = order->tick;
}

static void learn(struct order *order, struct place *point)
{
    if (is_known(order, point->at))
        return;
    raise_ticks(order->known, point);
    drop_clock(order, point);
    for (uint32_t i = 0; order->gated && i < order->width; i++) {
        struct lane *lane = order->lanes[i];
        if (lane && lane->gate && lane->gate <= order->known[i]) {
            lane->gate = 0;
            order->gated--;
            order_assume_all(order);
        }
    }
}

void order_learn_stream(struct order *order, struct moment now)
{
    learn(order, &order->lanes[now.lane]->last);
}

void order_learn_device(struct order *order, int device)
{
    for (uint32_t i = 0; i < order->width; i++)
        if (order->lanes[i] && (device == NO_DEVICE || order->lanes[i]->stream.device == device))
            learn(order, &order->lanes[i]->last);
}

static void remove_lane(struct order *order, struct lane *lane)
{
    learn(order, &lane->last);
    drop_clock(order, &lane->last);
    order->lanes[lane->last.at.lane] = NULL;
    free(lane);
}

void order_restart(struct order *order)
{
    HASH_CLEAR(hh, order->by_stream);
    for (uint32_t i = 0; i < order->width; i++)
        if (order->lanes[i])
            remove_lane(order, order->lanes[i]);
    EACH_TO_CHANGE (signal, order->events)
        drop_clock(order, &signal->point);
    for (size_t i = 0; i < DEVICE_LIMIT; i++)
        free_signal(order, &order->legacy[i]);
    free_signal(order, &order->collective);
    order->ended = NULL;
    order->width = order->ended_count = 0;
}

static struct lane *find_lane(const struct order *order, uint32_t id)
{
    struct lane *lane;
    HASH_FIND_BYHASHVALUE(hh, order->by_stream, &id, sizeof id, id, lane);
    return lane;
}

static struct lane *add_lane(struct order *order, struct stream_name stream)
{
    uint32_t index = 0;
    while (index < order->width && order->lanes[index])
        index++;
    if (index == LANE_LIMIT) {
        order_restart(order);
        index = 0;
    }
    struct lane *lane = order->lanes[index] = NEW(struct lane);
    order->width += index == order->width;
    lane->stream = stream;
    lane->last.at.lane = index;
    HASH_ADD_BYHASHVALUE(hh, order->by_stream, stream.id, sizeof stream.id, stream.id, lane);
    return lane;
}

void order_end_stream(struct order *order, uint32_t id)
{
    struct lane *lane = find_lane(order, id), *oldest;
    if (!lane)
        return;
    HASH_DEL(order->by_stream, lane);
    DL_APPEND(order->ended, lane);
    if (++order->ended_count <= ENDED_LANE_LIMIT)
        return;
    oldest = order->ended;
    DL_DELETE(order->ended, oldest);
    order->ended_count--;
    remove_lane(order, oldest);
}

/* The legacy stream and the blocking ones wait for each other. A green context's share those of its device's
 * primary context, so this goes by the device. */
static void follow_default_stream(struct order *order, struct lane *lane)
{
    size_t device = (unsigned)lane->stream.device % DEVICE_LIMIT;
    struct signal **legacy = &order->legacy[device];
    if (*legacy)
        join(order, lane, &(*legacy)->point);
    if (lane->stream.kind != STREAM_LEGACY) {
        order->blocking[device] = order->tick;
        return;
    }
    bool others_went = order->blocking[device] > (*legacy ? (*legacy)->point.at.tick : 0);
    for (uint32_t i = 0; others_went && i < order->width; i++) {
        const struct lane *other = order->lanes[i];
        if (other && other->stream.device == lane->stream.device && other->stream.kind != STREAM_NON_BLOCKING)
            join(order, lane, &other->last);
    }
    set_signal(order, legacy, lane);
}

struct moment order_step(struct order *order, struct stream_name stream)
{
    if (order->clock_ticks > CLOCK_TICK_LIMIT)
        order_restart(order);
    struct lane *lane = find_lane(order, stream.id);
    if (!lane)
        lane = add_lane(order, stream);
    lane->stream.kind = stream.kind;
    lane->last.at.tick = ++order->tick;
    if (stream.kind != STREAM_NON_BLOCKING)
        follow_default_stream(order, lane);
    return lane->last.at;
}

/* What the legacy stream waits for, the blocking ones then do. */
static void wait_for(struct order *order, struct moment now, const struct signal *signal)
{
    struct lane *lane = order->lanes[now.lane];
    if (signal)
        join(order, lane, &signal->point);
    if (lane->stream.kind == STREAM_LEGACY)
        set_signal(order, &order->legacy[(unsigned)lane->stream.device % DEVICE_LIMIT], lane);
}

static struct signal *find_event(const struct order *order, uint64_t event)
{
    struct signal *signal;
    HASH_FIND(hh, order->events, &event, sizeof event, signal);
    return signal;
}

static struct signal *event_for(struct order *order, uint64_t event)
{
    struct signal *signal = find_event(order, event);
    if (!signal) {
        signal = NEW(struct signal);
        signal->event = event;
        HASH_ADD(hh, order->events, event, sizeof event, signal);
    }
    return signal;
}

void order_share_event(struct order *order, uint64_t event)
{
    event_for(order, event)->shared = true;
    order_assume_all(order);
}

void order_record(struct order *order, struct moment now, uint64_t event, uint64_t time)
{
    struct signal *signal = event_for(order, event);
    signal->time = time;
    set_signal(order, &signal, order->lanes[now.lane]);
    if (signal->shared)
        order_assume_all(order);
}

/* A record that was not seen has had its order assumed already. */
void order_wait(struct order *order, struct moment now, uint64_t event)
{
    wait_for(order, now, find_event(order, event));
}

/* Another thread may have recorded it again, or destroyed it, during the wait. */
void order_learn_event(struct order *order, uint64_t event, uint64_t began)
{
    struct signal *signal = find_event(order, event);
    if (began && (!signal || signal->time > began))
        order_assume_all(order);
    if (signal)
        learn(order, &signal->point);
}

void order_forget_event(struct order *order, uint64_t event)
{
    struct signal *signal = find_event(order, event);
    if (signal)
        HASH_DEL(order->events, signal);
    free_signal(order, &signal);
}

void order_collective(struct order *order, struct moment now)
{
    struct lane *lane = order->lanes[now.lane];
    wait_for(order, now, order->collective);
    set_signal(order, &order->collective, lane);
    lane->collective = now.tick;
    for (uint32_t i = 0; i < order->width; i++) {
        struct lane *peer = order->lanes[i];
        if (peer && peer->collective > order->known[i] && peer->stream.device != lane->stream.device)
            join(order, peer, &lane->last);
    }
}

void order_gate(struct order *order, struct moment now)
{
    struct lane *lane = order->lanes[now.lane];
    order->gated += !lane->gate;
    lane->gate = now.tick;
}

void order_free(struct order *order)
{
    order_restart(order);
    RELEASE_TABLE(order->events, free);
}
