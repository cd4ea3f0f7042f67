/* gpushim report: renders a log again. */
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "output/log_reader.h"
#include "output/text.h"

static void print_log(const json_t *log)
{
    struct text_style style = {get_number(get(log, "start"), "pid"), false, text_wants_colour(STDOUT_FILENO),
                               NULL};
    text_line(stdout, get(log, "start"), &style);
    text_line(stdout, get(log, "driver"), &style);
    EACH_ITEM (line, get(log, "watching"))
        text_line(stdout, line, &style);
    EACH_ITEM (line, get(log, "warnings"))
        text_line(stdout, line, &style);
    EACH_ITEM (finding, get(log, "findings")) {
        putchar('\n');
        text_finding(stdout, finding, &style);
    }
    style.full = true;
    text_line(stdout, get(log, "summary"), &style);
    text_line(stdout, get(log, "end"), &style);
}

int command_report(int count, char **arguments)
{
    bool as_json = count == 3 && strcmp(arguments[1], "--json") == 0;
    const char *problem, *path = arguments[count - 1];
    json_t *log = log_read(path, false, &problem);
    if (!log) {
        fprintf(stderr, "gpushim: %s: %s\n", path, problem);
        return EXIT_USAGE;
    }
    if (as_json)
        json_dumpf(log, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(16));
    else
        print_log(log);
    json_decref(log);
    return 0;
}
