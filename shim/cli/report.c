/* gpushim report: renders one log again, or merges many. */
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/log_set.h"
#include "common/options.h"
#include "model/origin.h"
#include "output/log_reader.h"
#include "output/text.h"
#include "output/words.h"

enum format { AS_TEXT = FLAG_FIRST, AS_JSON, AS_HTML };
enum { FLAG_FULL = AS_HTML + 1 };

struct request {
    enum format format;
    struct text_style style;
};

static void print_help(void)
{
    puts("Usage: gpushim report [--json | --html] [--full] [FILE|DIR...]\n"
         "Reads a .jsonl log, or merges many: ranks with the same story fold into one, the earliest fault\n"
         "comes first, and the odd one out is named. The default is GPUSHIM_LOG_DIR, or gpushim-logs.\n\n"
         "  --json  print it as JSON\n"
         "  --html  print one self-contained page, as in: gpushim report --html > report.html\n"
         "  --full  show every frame and list item");
}

static int report_log(const char *path, const struct request *request)
{
    const char *problem;
    json_t *log = log_read(path, request->format == AS_HTML, &problem);
    if (!log) {
        complain("%s: %s", path, problem);
        return EXIT_USAGE;
    }
    if (request->format == AS_JSON)
        text_json(stdout, log);
    else
        text_log(stdout, log, &request->style);
    json_decref(log);
    return EXIT_SUCCESS;
}

static bool is_folder(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISDIR(file.st_mode);
}

/* One file, named by the user. */
static int report_file(const char *path, const struct request *request)
{
    return report_log(path, request);
}

static int report_many(char **operands, int count, const struct request *request)
{
    struct log_paths logs = {0};
    int status = 0;
    for (int i = 0; i < count; i++)
        if (is_folder(operands[i]))
            log_paths_add_folder(&logs, operands[i]);
        else
            log_paths_add(&logs, operands[i]);
    for (size_t i = 0; i < logs.count; i++)
        status |= report_log(logs.paths[i], request);
    log_paths_free(&logs);
    return status;
}

int command_report(int count, char **arguments)
{
    static const struct option flags[] = {{"json", no_argument, NULL, AS_JSON},
                                          {"html", no_argument, NULL, AS_HTML},
                                          {"full", no_argument, NULL, FLAG_FULL},
                                          COMMON_FLAGS};
    struct request request = {AS_TEXT, {.colour = text_wants_colour(STDOUT_FILENO)}};
    for (int flag; (flag = next_flag(count, arguments, &(struct syntax){flags, print_help, false})) >= 0;) {
        if (flag == FLAG_FULL)
            request.style.full = true;
        else if (request.format == AS_TEXT || (int)request.format == flag)
            request.format = flag;
        else
            return usage_error("report", "give only one of --json and --html");
    }
    if (optind == count) {
        struct options options;
        options_read(&options, environ, NULL, NULL);
        return report_many((char *[]){options.log_dir}, 1, &request);
    }
    if (optind == count - 1 && !is_folder(arguments[optind]))
        return report_file(arguments[optind], &request);
    return report_many(arguments + optind, count - optind, &request);
}
