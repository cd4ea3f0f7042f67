// CUPTI's activity API, for unified-memory counters only. Records are delivered by a flush and never sooner.
#include "names.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

// The record gained a trailing field in 12.8.
#if SIM_VERSION >= 12080
typedef CUpti_ActivityUnifiedMemoryCounter3 counter_record;
#else
typedef CUpti_ActivityUnifiedMemoryCounter2 counter_record;
#endif

static _Atomic(CUpti_BuffersCallbackRequestFunc) request_buffer;
static _Atomic(CUpti_BuffersCallbackCompleteFunc) complete_buffer;
static atomic_uint configured_kinds;
static atomic_size_t dropped_here;

EXPORT CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc funcBufferRequested,
                                                  CUpti_BuffersCallbackCompleteFunc funcBufferCompleted)
{
    if (!funcBufferRequested || !funcBufferCompleted)
        return CUPTI_ERROR_INVALID_PARAMETER;
    complete_buffer = funcBufferCompleted;
    request_buffer = funcBufferRequested;
    return CUPTI_SUCCESS;
}

EXPORT CUptiResult
cuptiActivityConfigureUnifiedMemoryCounter(CUpti_ActivityUnifiedMemoryCounterConfig *config, uint32_t count)
{
    TRY(driver_tools()->counters_available());
    if (!config)
        return CUPTI_ERROR_INVALID_PARAMETER;
    for (uint32_t i = 0; i < count; i++) {
        if (!config[i].kind || config[i].kind >= CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_COUNT ||
            !config[i].scope)
            return CUPTI_ERROR_INVALID_PARAMETER;
        if (config[i].enable)
            configured_kinds |= 1u << config[i].kind;
        else
            configured_kinds &= ~(1u << config[i].kind);
    }
    return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind)
{
    if (kind != CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER)
        return CUPTI_ERROR_NOT_COMPATIBLE;
    TRY(driver_tools()->counters_available());
    if (!configured_kinds)
        return CUPTI_ERROR_NOT_READY;
    driver_tools()->count_pages(configured_kinds);
    return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind)
{
    if (kind == CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER)
        driver_tools()->count_pages(0);
    return CUPTI_SUCCESS;
}

static counter_record record_of(const struct page_event *event)
{
    bool to_device = event->kind == CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD;
    return (counter_record){.kind = CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER,
                            .counterKind = event->kind,
                            .value = event->value,
                            .start = event->start,
                            .end = event->end,
                            .address = event->address,
                            .srcId = to_device ? 0 : event->device,
                            .dstId = to_device ? event->device : 0,
                            .processId = (uint32_t)getpid(),
                            .flags = event->flags};
}

EXPORT CUptiResult cuptiActivityFlushAll(UNUSED uint32_t flag)
{
    if (!request_buffer)
        return CUPTI_ERROR_INVALID_OPERATION;
    struct page_event event;
    bool pending = driver_tools()->take_page_event(&event, true);
    while (pending) {
        uint8_t *buffer = NULL;
        size_t size = 0, limit = 0, count = 0;
        request_buffer(&buffer, &size, &limit);
        if (!buffer || size < sizeof(counter_record)) {
            dropped_here++;
            break;
        }
        if (!limit || limit > size / sizeof(counter_record))
            limit = size / sizeof(counter_record);
        for (; pending && count < limit; pending = driver_tools()->take_page_event(&event, false)) {
            counter_record record = record_of(&event);
            memcpy(buffer + count++ * sizeof record, &record, sizeof record);
        }
        complete_buffer(NULL, 0, buffer, size, count * sizeof(counter_record));
    }
    return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t validBufferSizeBytes,
                                              CUpti_Activity **record)
{
    if (!buffer || !record)
        return CUPTI_ERROR_INVALID_PARAMETER;
    size_t offset = *record ? (size_t)((uint8_t *)*record - buffer) + sizeof(counter_record) : 0;
    if (offset + sizeof(counter_record) > validBufferSizeBytes)
        return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)(buffer + offset);
    return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivityGetNumDroppedRecords(UNUSED CUcontext context, UNUSED uint32_t streamId,
                                                     size_t *dropped)
{
    *dropped = driver_tools()->take_dropped() + atomic_exchange(&dropped_here, 0);
    return CUPTI_SUCCESS;
}
