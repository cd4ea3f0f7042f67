/* The subcommands. Each takes its own arguments, its name first, and returns the exit status. */
#pragma once

enum { EXIT_USAGE = 2 };

int command_monitor(int count, char **arguments);
int command_report(int count, char **arguments);
