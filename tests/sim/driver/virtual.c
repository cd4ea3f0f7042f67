// Virtual memory management. Physical memory lives until it is both released and unmapped.
#include "driver.h"

#include <uthash.h>

#define GRANULARITY (2u << 20)

struct physical {
    int device;
    size_t size;
    unsigned references;
};

struct mapping {
    CUdeviceptr address;
    size_t size;
    struct physical *physical;
    UT_hash_handle hh;
};
static struct mapping *mappings;

static void release(void *object)
{
    struct physical *physical = object;
    if (--physical->references)
        return;
    device_used[physical->device] -= physical->size;
    free(physical);
}

static struct mapping *find_mapping(CUdeviceptr address)
{
    struct mapping *mapping;
    HASH_FIND(hh, mappings, &address, sizeof address,
              mapping); // NOLINT(clang-analyzer-core.UndefinedBinaryOperatorResult)
    return mapping;
}

static bool is_mapped(CUdeviceptr address, size_t size)
{
    for (const struct mapping *mapping; size; address += mapping->size, size -= mapping->size)
        if (!(mapping = find_mapping(address)) || mapping->size > size)
            return false;
    return true;
}

DRIVER(cuMemGetAllocationGranularity, NO_CALLBACK)
{
    *p->granularity = GRANULARITY;
    return CUDA_SUCCESS;
}

DRIVER(cuMemCreate, NO_CALLBACK)
{
    if (!p->prop || !p->size || p->size % GRANULARITY)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(device_check(p->prop->location.id));
    TRY(device_charge(p->prop->location.id, p->size));
    struct physical *physical = allocate(sizeof *physical);
    *physical = (struct physical){.device = p->prop->location.id, .size = p->size, .references = 1};
    *p->handle = (CUmemGenericAllocationHandle)handle_create(PHYSICAL, NULL, physical, release);
    return CUDA_SUCCESS;
}

DRIVER(cuMemRelease, NO_CALLBACK)
{
    return handle_destroy((void *)p->handle, PHYSICAL) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

DRIVER(cuMemAddressReserve, NO_CALLBACK)
{
    *p->ptr = 0;
    return p->size % GRANULARITY ? CUDA_ERROR_INVALID_VALUE
                                 : block_create(RESERVED_BLOCK, NULL, 0, p->size, p->ptr);
}

DRIVER(cuMemAddressFree, NO_CALLBACK)
{
    struct block *block = block_find(p->ptr);
    if (!block || block->kind != RESERVED_BLOCK || block->address != p->ptr || block->size != p->size ||
        find_mapping(p->ptr))
        return CUDA_ERROR_INVALID_VALUE;
    block_destroy(block);
    return CUDA_SUCCESS;
}

DRIVER(cuMemMap, NO_CALLBACK)
{
    struct physical *physical = handle_object((void *)p->handle, PHYSICAL);
    if (!physical || !p->size || p->size > physical->size || (p->ptr | p->size) % GRANULARITY ||
        !block_covers(p->ptr, p->size) || block_find(p->ptr)->kind != RESERVED_BLOCK || find_mapping(p->ptr))
        return CUDA_ERROR_INVALID_VALUE;
    struct mapping *mapping = allocate(sizeof *mapping);
    *mapping = (struct mapping){.address = p->ptr, .size = p->size, .physical = physical};
    physical->references++;
    HASH_ADD(hh, mappings, address, sizeof mapping->address, mapping);
    return CUDA_SUCCESS;
}

DRIVER(cuMemSetAccess, NO_CALLBACK)
{
    return is_mapped(p->ptr, p->size) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

DRIVER(cuMemUnmap, NO_CALLBACK)
{
    if (!is_mapped(p->ptr, p->size))
        return CUDA_ERROR_INVALID_VALUE;
    struct mapping *mapping;
    for (CUdeviceptr at = p->ptr; at < p->ptr + p->size && (mapping = find_mapping(at));) {
        at += mapping->size;
        release(mapping->physical);
        HASH_DEL(mappings, mapping);
        free(mapping);
    }
    return CUDA_SUCCESS;
}
