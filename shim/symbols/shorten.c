/* Cuts a template-heavy kernel name down to one line, keeping the parts that tell it from its siblings. */
#include "symbols/names.h"
#include "symbols/symbols.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 80, MAX_DEPTH = 4, MAX_WRAPPERS = 4 };

struct span {
    const char *start, *end;
};

/* The last part of a qualified name that a person chose: "add" and "float" in
 * "at::add<float>(int)::{lambda}". */
struct term {
    struct span name, arguments, declarator;
    bool encloses_lambda;
};

struct line {
    char text[WIDTH + 1];
    size_t length; /* may pass WIDTH, where the text stops */
    bool telling_only, omitted;
};

static bool starts_with(struct span span, const char *prefix)
{
    return (size_t)(span.end - span.start) >= strlen(prefix) &&
           memcmp(span.start, prefix, strlen(prefix)) == 0;
}

/* Takes from `rest` what comes before the first `separator` outside all brackets. */
static struct span take_until(struct span *rest, const char *separator)
{
    struct span taken = *rest;
    int depth = 0;
    for (const char *at = rest->start; at < rest->end; at++) {
        if (depth == 0 && starts_with((struct span){at, rest->end}, separator)) {
            taken.end = at;
            rest->start = at + strlen(separator);
            return taken;
        }
        if (strchr("<({[", *at))
            depth++;
        else if (depth > 0 && strchr(">)}]", *at))
            depth--;
    }
    rest->start = rest->end;
    return taken;
}

static struct span trimmed(struct span span)
{
    while (span.start < span.end && *span.start == ' ')
        span.start++;
    while (span.start < span.end && span.end[-1] == ' ')
        span.end--;
    return span;
}

/* An enumerator reads "(at::Mode)2", and a function's address "&(void at::run<int>(int))". */
static struct span without_cast(struct span text)
{
    if (starts_with(text, "&(")) {
        text.start += 2;
        text = take_until(&text, ")");
        if (starts_with(text, "void "))
            text.start += strlen("void ");
    } else if (starts_with(text, "(")) {
        text.start++;
        take_until(&text, ")");
    }
    return text;
}

static struct term parse_term(struct span text)
{
    struct span rest = without_cast(trimmed(text)), chosen = rest;
    struct term term = {0};
    while (rest.start < rest.end) {
        struct span part = take_until(&rest, "::");
        term.encloses_lambda = starts_with(part, "{") || starts_with(part, "operator()");
        if (!term.encloses_lambda)
            chosen = part;
    }
    rest = take_until(&chosen, "(");
    term.name = take_until(&rest, "<");
    term.arguments = take_until(&rest, ">");
    term.declarator = trimmed(rest);
    return term;
}

/* Functors and configurations tell kernels apart better than numbers, built-in types and containers do. */
static bool is_telling(struct span argument)
{
    static const char *const dull[] = {"true",
                                       "false",
                                       "void",
                                       "bool",
                                       "char",
                                       "short",
                                       "int",
                                       "long",
                                       "unsigned",
                                       "signed",
                                       "float",
                                       "double",
                                       "__half",
                                       "__nv_bfloat16",
                                       "Half",
                                       "BFloat16",
                                       "array",
                                       "Array",
                                       "tuple",
                                       "OffsetCalculator",
                                       "TrivialOffsetCalculator",
                                       "LoadWithoutCast",
                                       "StoreWithoutCast",
                                       "LoadWithCast",
                                       "StoreWithCast",
                                       "CUDAGeneratorImpl",
                                       "float4",
                                       "double2",
                                       "uint4",
                                       "ulonglong2"};
    struct span name = parse_term(argument).name;
    size_t length = 0;
    while (name.start + length < name.end &&
           (isalnum((unsigned char)name.start[length]) || name.start[length] == '_'))
        length++;
    if (length == 0 || isdigit((unsigned char)*name.start) ||
        memmem(name.start, length, "TensorList", strlen("TensorList")))
        return false;
    for (size_t i = 0; i < sizeof dull / sizeof *dull; i++)
        if (strlen(dull[i]) == length && starts_with(name, dull[i]))
            return false;
    return true;
}

static bool first_telling(struct span arguments, struct span *found)
{
    while (arguments.start < arguments.end) {
        *found = take_until(&arguments, ",");
        if (is_telling(*found))
            return true;
    }
    return false;
}

static void put(struct line *line, struct span span)
{
    for (const char *at = span.start; at < span.end; at++, line->length++)
        if (line->length < WIDTH)
            line->text[line->length] = *at;
}

static void put_text(struct line *line, const char *text)
{
    put(line, (struct span){text, text + strlen(text)});
}

static void put_term(struct line *line, struct span text, int depth, bool outermost)
{
    struct term term = parse_term(text);
    struct span inner;
    /* A lambda inside a launch helper, such as gpu_kernel_impl<F>, is known by the functor that it wraps. */
    for (int i = 0; i < MAX_WRAPPERS && term.encloses_lambda && first_telling(term.arguments, &inner); i++)
        term = parse_term(inner);
    put(line, term.name);
    if (term.arguments.start < term.arguments.end && depth > 0) {
        bool choose = line->telling_only && first_telling(term.arguments, &inner);
        const char *separator = "<";
        while (term.arguments.start < term.arguments.end && line->length <= WIDTH) {
            struct span argument = take_until(&term.arguments, ",");
            if (choose && !is_telling(argument)) {
                line->omitted = true;
                continue;
            }
            put_text(line, separator);
            put_term(line, argument, depth - 1, false);
            separator = ", ";
        }
        put_text(line, outermost && line->omitted ? ", ...>" : ">");
    }
    if (starts_with(term.declarator, "*"))
        put(line, term.declarator);
}

static void remove_all(char *text, const char *unwanted)
{
    size_t length = strlen(unwanted);
    char *to = text;
    for (const char *from = text; *from;) {
        if (strncmp(from, unwanted, length) == 0)
            from += length;
        else
            *to++ = *from++;
    }
    *to = '\0';
}

/* Generated names, such as cuBLAS's and Triton's, differ at either end. */
static void cut_middle(char *name)
{
    enum { TAIL = 24 };
    const char *tail = name + strlen(name) - TAIL;
    memset(name + WIDTH - TAIL - 3, '.', 3);
    memmove(name + WIDTH - TAIL, tail, TAIL + 1);
}

static char *fit_template(struct span name)
{
    struct line line;
    for (int depth = MAX_DEPTH; depth > 0; depth--) {
        for (int telling_only = 0; telling_only <= 1; telling_only++) {
            line = (struct line){.telling_only = telling_only};
            put_term(&line, name, depth, true);
            if (line.length <= WIDTH)
                return strdup(line.text);
        }
    }
    /* After a whole argument, if one fits. */
    char *comma = memrchr(line.text, ',', WIDTH - strlen(" ...>"));
    stpcpy(comma ? stpcpy(comma, ", ") : line.text + WIDTH - strlen("...>"), "...>");
    return strdup(line.text);
}

char *name_shortened(const char *mangled)
{
    char *name = name_without_parameters(mangled);
    if (!name)
        return NULL;
    remove_all(name, "(anonymous namespace)::");
    if (strlen(name) <= WIDTH)
        return name;
    if (!strchr(name, '<')) {
        cut_middle(name);
        return name;
    }
    char *shortened = fit_template((struct span){name, name + strlen(name)});
    free(name);
    return shortened;
}
