/* gpushim: picks the subcommand. */
#include <stdio.h>
#include <string.h>

#include "cli/commands.h"

int main(int count, char **arguments)
{
    if (count > 1 && strcmp(arguments[1], "monitor") == 0)
        return command_monitor(count - 1, arguments + 1);
    if (count > 1 && strcmp(arguments[1], "report") == 0)
        return command_report(count - 1, arguments + 1);
    fputs("usage: gpushim report [--json] FILE.jsonl\n", stderr);
    return EXIT_USAGE;
}
