/* The kinds of finding, and the fields that all share. */
#include "diagnose/finding.h"

const char *const finding_names[FINDING_KINDS] = {
#define FINDING(id, name, when) name,
#include "diagnose/findings.def"
#undef FINDING
};

enum finding_kind finding_kind_named(const char *name)
{
    enum finding_kind kind = 0;
    while (kind < FINDING_KINDS && strcmp(name, finding_names[kind]) != 0)
        kind++;
    return kind;
}

json_t *finding_new(enum finding_kind kind, double seconds, json_t *subject, bool shown)
{
    json_t *finding = json_pack("{ss sf ss sb}", "type", "finding", "t", seconds, "kind", finding_names[kind],
                                "shown", shown);
    put(finding, "subject", subject);
    return finding;
}
