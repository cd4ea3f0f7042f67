/* The order that the program has asked for between its streams, as vector clocks. Timing plays no part.
 *
 * Where order may exist unseen it is assumed, so two things that seem unordered here really are. All threads
 * are one host, since their locks are not seen. */
#pragma once

#include "model/origin.h"
#include "wire/events.h"

enum { LANE_LIMIT = 4096 };

/* A step of one stream. Ticks count the steps of all, from 1, so a lane can pass to a new stream. */
struct moment {
    uint64_t tick;
    uint32_t lane;
};

struct order {
    uint64_t tick;
    uint64_t floor;             /* all up to this tick counts as finished */
    uint64_t known[LANE_LIMIT]; /* for each lane, the last tick that the host knows to have finished */
    struct lane *lanes[LANE_LIMIT], *by_stream, *ended;
    uint32_t width, ended_count; /* lanes from `width` on have never been used */
    uint32_t gated;              /* lanes that may still wait for something unseen */
    size_t clock_ticks;          /* the length of all clocks */
    struct signal *events, *collective, *legacy[DEVICE_LIMIT];
    uint64_t blocking[DEVICE_LIMIT]; /* the last step of a stream that the legacy stream waits for */
};

struct stream_name {
    uint32_t id;
    int device;
    enum stream_kind kind;
};

/* Anything that is put on a stream takes a step. The functions that take a moment need the latest. */
struct moment order_step(struct order *order, struct stream_name stream);

void order_record(struct order *order, struct moment now, uint64_t event, uint64_t time);
void order_wait(struct order *order, struct moment now, uint64_t event);
void order_share_event(struct order *order, uint64_t event); /* with another process */
void order_forget_event(struct order *order, uint64_t event);

/* Through its peers, a collective may follow any before it, and be what those on other GPUs wait for. */
void order_collective(struct order *order, struct moment now);

/* The stream waits for something unseen, which work that is queued later may be what gives. Nothing is
 * unordered until the host knows that wait to be over. */
void order_gate(struct order *order, struct moment now);

/* The host has learnt that these have finished. It began to wait for the event at `began`, if that is not 0.
 */
void order_learn_stream(struct order *order, struct moment now);
void order_learn_event(struct order *order, uint64_t event, uint64_t began);
void order_learn_device(struct order *order, int device); /* NO_DEVICE is all */

/* Anything from now on may follow anything so far. */
void order_assume_all(struct order *order);

void order_end_stream(struct order *order, uint32_t id);

/* Forgets every stream, as if all had finished. */
void order_restart(struct order *order);
void order_free(struct order *order);

bool order_finished(const struct order *order, struct moment moment);
bool order_follows(const struct order *order, struct moment now, struct moment earlier);
