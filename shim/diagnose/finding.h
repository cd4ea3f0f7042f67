/* Findings: plain data first. output/ gives them words. */
#pragma once

#include "diagnose/json.h"
#include "model/origin.h"

enum finding_kind {
#define FINDING(id, name, when) FINDING_##id,
#include "diagnose/findings.def"
#undef FINDING
    FINDING_KINDS
};

extern const char *const finding_names[FINDING_KINDS];

/* FINDING_KINDS if there is none. */
enum finding_kind finding_kind_named(const char *name);

/* Takes `subject`: the call, work or site that the finding is about. `shown` sends it to stderr as well as
 * the log. */
json_t *finding_new(enum finding_kind kind, double seconds, json_t *subject, bool shown);
