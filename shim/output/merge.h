/* Many processes' logs as one report. docs/command.md describes the data. */
#pragma once

#include "output/text.h"

/* From an array of story_digest's results, the "jobs" of `gpushim report --json DIR`. */
json_t *merge_jobs(const json_t *processes);

/* merge_text.c */
void merge_print_job(FILE *out, const json_t *raw, bool with_stories, const struct text_style *style);

/* Of a sorted array of numbers: "rank 3", "ranks 0-2, 5". */
const char *ranks_text(const json_t *ranks);

/* "Job 7: 4 ranks on 2 hosts, from DATE". */
const char *job_title(const json_t *job);

/* Lines that follow a job's summary, as an array of strings: the odd one out, and ranks with no log. */
json_t *job_remarks(const json_t *job);
