/* Stacks, native and Python, known by a hash and sent to the monitor on first sight. */
#pragma once

#include <stddef.h>

#include "common/events.h"

struct saved_stack {
    struct stack_event counts;
    char *bytes;
    size_t size;
};

void stacks_start(void);

/* The id of the calling thread's stack, or 0. Call it with no lock held. */
uint64_t stack_capture(void);

/* Keeps the calling thread's stack for a forked child, which sends it with stack_restore. */
void stack_save(struct saved_stack *saved);
uint64_t stack_restore(const struct saved_stack *saved);

/* Fork handlers. A child must not inherit the loader's lock from a thread that was unwinding. */
void stacks_before_fork(void);
void stacks_after_fork(void);
void stacks_forked(void);
