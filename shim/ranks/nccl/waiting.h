/* The rows in which ranks wait, and how each rank stands to such a wait. */
#pragma once

#include "ranks/nccl/table.h"

/* Each of these may only follow from one before it, so a wait is put down to the first that it shows. */
enum absence {
    PRESENT,
    NOT_ARRIVED,
    DIED,     /* as soon as it had come */
    TOO_LATE, /* it came after another had given up */
    LEFT,     /* it exited or aborted as soon as it had come, and others went on waiting */
    SWEPT     /* it has not arrived, but ended after a rank that failed before anybody had waited long */
};

/* A row in which some rank waits. */
struct wait {
    const struct row *row;
    int64_t sequence;     /* the first that a rank has not reached, and that no waiting one has finished */
    double began;         /* when the first of those that waited came */
    double given_up;      /* when the first of those that waited gave up, or infinity */
    double lasted;        /* until when the last of them was seen to wait */
    enum absence absence; /* among the ranks with logs */
    bool visited;
};

struct waits {
    struct wait *all;
    size_t count;
    json_t *held_up; /* by path: the index of a wait in which the process waits for somebody */
    json_t *waiting; /* by path: it waits anywhere */
};

#define EACH_SIDE(each, row)                                                                                 \
    for (const struct side *(each) = (row)->sides; (each) < (row)->sides + (row)->count; (each)++)
#define EACH_WAIT(each, waits)                                                                               \
    for (struct wait * (each) = (waits)->all; (each) < (waits)->all + (waits)->count; (each)++)

struct waits waiting_of(const struct table *table);
void waiting_free(struct waits *waits);

bool wait_is_for(const struct wait *wait, const struct side *side);
bool wait_lacks_logs(const struct wait *wait);

/* Whether the process waits for nobody; with `of_all_waits`, whether it does not wait at all. */
bool waiting_is_free(const struct waits *waits, const struct side *side, bool of_all_waits);

/* Gives the disagreement a side for those that wait. */
void wait_add_sides(json_t *disagreement, const struct wait *wait, bool with_place);
