/* Keeps address ranges in one sorted array, at 16 bytes each. */
#include "symbols/ranges.h"

#include <stdlib.h>

/* How many ranges may lie inside another before its later addresses are missed. Nesting is rare. */
enum { MAX_NESTED = 64 };

bool ranges_add(struct ranges *ranges, uint64_t start, uint64_t size, uint32_t value)
{
    if (size == 0 || size > UINT32_MAX)
        return true;
    if (ranges->count == ranges->capacity) {
        size_t capacity = ranges->capacity ? ranges->capacity * 2 : 4;
        struct range *items = reallocarray(ranges->items, capacity, sizeof *items);
        if (!items)
            return false;
        ranges->items = items;
        ranges->capacity = capacity;
    }
    ranges->items[ranges->count++] = (struct range){start, (uint32_t)size, value};
    return true;
}

static int compare(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    if (a->size != b->size)
        return a->size > b->size ? -1 : 1;
    return (a->value > b->value) - (a->value < b->value);
}

void ranges_sort(struct ranges *ranges)
{
    if (ranges->count)
        qsort(ranges->items, ranges->count, sizeof *ranges->items, compare);
}

const struct range *ranges_find(const struct ranges *ranges, uint64_t address)
{
    size_t low = 0, high = ranges->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (ranges->items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    for (size_t back = 1; back <= low && back <= MAX_NESTED; back++) {
        const struct range *range = &ranges->items[low - back];
        if (address - range->start < range->size)
            return range;
    }
    return NULL;
}

void ranges_free(struct ranges *ranges)
{
    free(ranges->items);
    *ranges = (struct ranges){0};
}
