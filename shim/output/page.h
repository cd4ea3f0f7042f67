/* One finding's text while it is being written, and the pieces that many findings share. */
#pragma once

#include <stdio.h>

#include "output/words.h"

struct page {
    FILE *body;
    bool full;             /* every frame and every list item, as in the log file */
    bool needs_debug_info; /* a frame of the user's had no line */
    char headline[2048], next[2048];
    char sentence[2048]; /* for the last line: it ends with the user's own frame */
};

#define SET(field, ...) snprintf(field, sizeof(field), __VA_ARGS__)

/* One indented line. */
void say(struct page *page, const char *format, ...) __attribute__((format(printf, 2, 3)));
void say_gap(struct page *page);

void say_stack(struct page *page, const json_t *thing);

/* How many items of a list to show, and the line for the rest. */
size_t page_room(const struct page *page, size_t on_one_screen);
void say_rest(struct page *page, int64_t total, size_t shown);

/* pieces.c */
const char *work_name(const json_t *work);  /* "scatter", "the prefetch of 4.0 GiB" */
const char *work_title(const json_t *work); /* with its shape, number and stream */
const char *work_verb(const json_t *work);  /* "launched" or "queued" */
const char *call_title(const json_t *call); /* "cudaMallocManaged of 1.0 GiB" */
const char *block_title(const json_t *block);
const char *triple_text(const json_t *array); /* "(8,1,1)" */
void say_replay(struct page *page, const json_t *replayed);
void say_failed_allocation(struct page *page, const json_t *failure);
void say_work(struct page *page, const char *label, const json_t *work);
void say_works(struct page *page, const char *heading, const json_t *works, int64_t total);
void say_arguments(struct page *page, const json_t *work, bool alignment);
void say_graph(struct page *page, const json_t *graph);
void say_sites(struct page *page, const char *heading, const json_t *sites);
void say_holders(struct page *page, const char *heading, const json_t *sites); /* less what resets released */
void say_counters(struct page *page, const char *indent, const json_t *counters);
void say_driver_reason(struct page *page, const json_t *finding);

/* say_dump.c: for a finding of any kind that has a "dump". */
void say_dump(struct page *page, const json_t *finding);

#define FINDING(id, name, when) void say_##id(struct page *page, const json_t *finding);
#include "diagnose/findings.def"
#undef FINDING
