/* A sorted table of address ranges, for finding the symbol, unit or function that covers an address. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct range {
    uint64_t start;
    uint32_t size;
    uint32_t value;
};

/* Empty when zeroed. Add, sort once, then search. */
struct ranges {
    struct range *items;
    size_t count, capacity;
};

/* Ignores an empty range. False if there is no memory. */
bool ranges_add(struct ranges *ranges, uint64_t start, uint64_t size, uint32_t value);
void ranges_sort(struct ranges *ranges);

/* The innermost range that covers the address, and of equal ones that with the highest value; or NULL. */
const struct range *ranges_find(const struct ranges *ranges, uint64_t address);
void ranges_free(struct ranges *ranges);
