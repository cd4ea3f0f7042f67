/* Lays a finding out: what happened, the evidence, what to try, and one line for grep. */
#include "output/text.h"

#include <unistd.h>

#include "diagnose/finding.h"
#include "output/page.h"

static void (*const writers[FINDING_KINDS])(struct page *, const json_t *) = {
#define FINDING(id, name, when) say_##id,
#include "diagnose/findings.def"
#undef FINDING
};

bool text_wants_colour(int fd)
{
    const char *no_colour = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return isatty(fd) && !(no_colour && *no_colour) && !(terminal && strcmp(terminal, "dumb") == 0);
}

/* Returns the body, which the caller frees. A kind from a later release keeps the summary that it was logged
 * with. */
static char *compose(struct page *page, const json_t *finding)
{
    char *body = NULL;
    size_t size;
    page->body = checked(open_memstream(&body, &size));
    enum finding_kind kind = finding_kind_named(get_text(finding, "kind"));
    if (get(finding, "dump")) {
        say_dump(page, finding);
    } else if (kind < FINDING_KINDS) {
        writers[kind](page, finding);
    } else {
        SET(page->headline, "%s", get_text(finding, "summary"));
        SET(page->sentence, "%s", get_text(finding, "summary"));
    }
    fclose(page->body);
    return checked(body);
}

json_t *text_summary(const json_t *finding)
{
    struct page page = {0};
    json_t *safe = printable(finding);
    free(compose(&page, safe));
    json_decref(safe);
    return json_text(page.sentence);
}

void text_finding(FILE *out, const json_t *finding, const struct text_style *style)
{
    struct page page = {.full = style->full};
    json_t *safe = printable(finding), *raw_path = json_text(style->log_path), *path = printable(raw_path);
    char *body = compose(&page, safe);
    const char *strong = style->colour ? "\033[1;31m" : "", *bold = style->colour ? "\033[1m" : "",
               *plain = style->colour ? "\033[0m" : "";
    if (*body) {
        fprintf(out, "%sgpushim%s: %s%s\n\n%s\n", strong,
                style->pid ? words("[%lld]", (long long)style->pid) : "", page.headline, plain, body);
        if (page.needs_debug_info)
            fputs("  Build with -g to get files and lines instead of offsets.\n", out);
        if (*page.next)
            fprintf(out, "  Next: %s\n", page.next);
        if (path)
            fprintf(out, "  Full report: %s\n", json_string_value(path));
    }
    fprintf(out, "%sgpushim: %s: %s%s\n", bold, get_text(safe, "kind"), page.sentence, plain);
    free(body);
    json_decref(safe);
    json_decref(raw_path);
    json_decref(path);
}

bool finding_is_failure(const json_t *finding)
{
    enum finding_kind kind = finding_kind_named(get_text(finding, "kind"));
    return get_flag(finding, "shown") && kind != FINDING_recovered && kind != FINDING_slow_progress;
}

void text_json(FILE *out, const json_t *value)
{
    json_dumpf(value, out, JSON_INDENT(2) | JSON_REAL_PRECISION(16));
    fputc('\n', out);
}
