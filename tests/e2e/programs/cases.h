// For a test program that runs one of its cases, chosen by the first argument.
#pragma once

#include "demo.h"

#include <initializer_list>

struct test_case {
    const char *name;
    int (*run)();
};

static int argument_count;
static char **arguments;

static bool has(const char *word)
{
    return has_argument(argument_count, arguments, word);
}

// main makes the call itself, so that the stacks have no frame of this file's.
static test_case choose_case(int argc, char **argv, std::initializer_list<test_case> cases)
{
    argument_count = argc;
    arguments = argv;
    for (const auto &each : cases)
        if (argc > 1 && !strcmp(argv[1], each.name))
            return each;
    exit(64);
}
