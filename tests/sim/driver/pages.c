// Turns scripted page migration into counter readings, and holds them until CUPTI takes them.
#include "driver.h"

#define COUNTER(name) CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_##name
#define CAUSE(name) CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_##name

enum { CAPACITY = 1 << 16, LARGEST_TRANSFER = 2 << 20, THRASHED_BYTES = 64 << 10 };

static struct page_event events[CAPACITY];
static size_t first, count, dropped;
static unsigned counted_kinds;

static void add(struct page_event event, CUpti_ActivityUnifiedMemoryCounterKind kind, uint64_t value,
                uint32_t flags)
{
    if (!(counted_kinds & 1u << kind))
        return;
    event.kind = kind;
    event.value = value;
    event.flags = flags;
    if (count == CAPACITY)
        dropped++;
    else
        events[(first + count++) % CAPACITY] = event;
}

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static uint64_t migrated_by(const struct work *work, uint64_t time)
{
    return (uint64_t)((double)work->migrate * (double)(time - work->start) / 1e9) / 4096 * 4096;
}

static void report_migration(const struct work *work, struct page_event event)
{
    uint64_t end = migrated_by(work, event.end);
    for (uint64_t at = migrated_by(work, event.start), size; at < end; at += size) {
        size = smaller(smaller(end - at, LARGEST_TRANSFER), work->size - at % work->size);
        event.address = work->address + at % work->size;
        if (!work->prefetch)
            add(event, COUNTER(GPU_PAGE_FAULT), 1, CUPTI_ACTIVITY_UNIFIED_MEMORY_ACCESS_TYPE_READ);
        add(event, work->to_host ? COUNTER(BYTES_TRANSFER_DTOH) : COUNTER(BYTES_TRANSFER_HTOD), size,
            work->prefetch ? CAUSE(USER) : CAUSE(COHERENCE));
    }
}

static void report_thrashing(struct work *work, struct page_event event)
{
    // Pages move whole, however small the block.
    uint64_t size = smaller((work->size + 4095) / 4096 * 4096, THRASHED_BYTES);
    event.address -= event.address % 4096;
    for (; work->thrash; work->thrash--) {
        add(event, COUNTER(GPU_PAGE_FAULT), 1, CUPTI_ACTIVITY_UNIFIED_MEMORY_ACCESS_TYPE_WRITE);
        add(event, COUNTER(BYTES_TRANSFER_HTOD), size, CAUSE(COHERENCE));
        // The value of a CPU fault is the faulting program counter, not a count.
        add(event, COUNTER(CPU_PAGE_FAULT_COUNT), (uint64_t)&report_thrashing, 0);
        add(event, COUNTER(BYTES_TRANSFER_DTOH), size, CAUSE(COHERENCE));
        if (work->thrash % 16 == 0) {
            add(event, COUNTER(THRASHING), size, CUPTI_ACTIVITY_FLAG_THRASHING_IN_CPU);
            add(event, COUNTER(THROTTLING), size, CUPTI_ACTIVITY_FLAG_THROTTLING_IN_CPU);
        }
    }
}

void pages_report(struct work *work, int device, uint64_t until)
{
    if (!counted_kinds || !(work->migrate || work->thrash) || until < work->reported)
        return;
    struct page_event event = {
        .start = work->reported, .end = until, .address = work->address, .device = (uint32_t)device};
    report_migration(work, event);
    report_thrashing(work, event);
    work->reported = until;
}

CUptiResult pages_available(void)
{
    if (!initialised || forked)
        return CUPTI_ERROR_NOT_INITIALIZED;
    return settings.counters ? CUPTI_SUCCESS : CUPTI_ERROR_UM_PROFILING_NOT_SUPPORTED;
}

void pages_count(unsigned kinds)
{
    pthread_mutex_lock(&driver_lock);
    counted_kinds = kinds;
    pthread_mutex_unlock(&driver_lock);
}

bool pages_take(struct page_event *taken, bool refresh)
{
    if (forked)
        return 0;
    pthread_mutex_lock(&driver_lock);
    if (refresh)
        work_report_running();
    bool any = count;
    if (any) {
        *taken = events[first];
        first = --count ? (first + 1) % CAPACITY : 0;
    }
    pthread_mutex_unlock(&driver_lock);
    return any;
}

size_t pages_take_dropped(void)
{
    pthread_mutex_lock(&driver_lock);
    size_t number = dropped;
    dropped = 0;
    pthread_mutex_unlock(&driver_lock);
    return number;
}
